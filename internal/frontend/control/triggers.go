package control

import (
	"context"
	"errors"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/ops/messaging"
)

// MonitorNote is one of: the initiation queue is open, there is a job, or there is something to say.
// The client answers a job with a jobOutcome, or ends the call.
type MonitorNote struct {
	Ready bool           `json:"ready,omitempty"`
	Job   *messaging.Job `json:"job,omitempty"`
	Text  string         `json:"text,omitempty"`
}

type jobOutcome struct {
	Failure string `json:"failure,omitempty"`
	// Abandoned leaves the trigger for the next monitor.
	Abandoned bool `json:"abandoned,omitempty"`
}

var monitorOp = defineStream("trigger monitor", func(c *call, initQueue string) (None, error) {
	client, err := c.messaging()
	if err != nil {
		return None{}, err
	}
	// A client that has gone ends the next wait.
	monitor, err := client.OpenMonitor(c.ctx, initQueue, func(text string) { _ = c.send(kindValue, MonitorNote{Text: text}) })
	if err != nil {
		return None{}, err
	}
	quiescing := client.Manager.Quiescing()
	defer context.AfterFunc(quiescing, func() { c.interrupt(context.Cause(quiescing)) })()
	for err = c.send(kindValue, MonitorNote{Ready: true}); err == nil; {
		if c.watch(); c.ctx.Err() != nil {
			return None{}, context.Cause(c.ctx)
		}
		err = monitor.Serve(c.ctx, c.runJob)
	}
	return None{}, err
})

func (c *call) runJob(job messaging.Job) (failure string, _ error) {
	if err := c.send(kindValue, MonitorNote{Job: &job}); err != nil {
		return "", err
	}
	f, err := c.read()
	if err == nil && f.kind == kindEnd {
		c.interrupt(ErrInterrupted)
		f, err = c.read()
	}
	var outcome jobOutcome
	switch {
	case err != nil:
		return "", err
	case f.kind != kindValue || f.decode(&outcome) != nil:
		return "", errProtocol
	case outcome.Abandoned:
		return "", ErrInterrupted
	}
	return outcome.Failure, nil
}

// Monitor passes on each note until ctx ends or the queue manager stops, and returns nil for
// those. For a job, act returns the program's failure; one after the end of ctx does not count.
func (c *Client) Monitor(ctx context.Context, initQueue string, act func(MonitorNote) error) error {
	_, err := monitorOp.exchange(ctx, c, initQueue, decodeTo(func(note MonitorNote) {
		var outcome jobOutcome
		if err := act(note); err != nil {
			outcome = jobOutcome{Failure: err.Error(), Abandoned: ctx.Err() != nil}
		}
		if note.Job != nil {
			_ = c.send(kindValue, outcome) // the server's reason may still be there to read
		}
	}))
	if errors.Is(err, ErrInterrupted) || errors.Is(err, reason.Quiescing) || errors.Is(err, reason.Stopping) {
		return nil
	}
	return err
}

// FailedJob is one that has failed in the background.
type FailedJob struct {
	Job     messaging.Job `json:"job"`
	Failure string        `json:"failure"`
}

// JobFailed makes a dead letter of its trigger, and has its queue triggered again.
var JobFailed = define("trigger failed", func(c *call, p FailedJob) (None, error) {
	client, err := c.messaging()
	if err != nil {
		return None{}, err
	}
	return None{}, client.JobFailed(c.ctx, p.Job, p.Failure)
})
