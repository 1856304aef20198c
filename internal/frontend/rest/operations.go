package rest

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"strings"

	"github.com/keelq/keelq/internal/frontend/mqsc"
	"github.com/keelq/keelq/internal/ops/admin"
)

func operationRoutes() []Route {
	return []Route{
		{Method: "POST", Pattern: "/api/v1/queues/{name}/clear", serve: func(c *call) error { return c.done(c.admin().Clear(c.ctx(), c.name())) }},
		{Method: "DELETE", Pattern: "/api/v1/connections/{id}", serve: func(c *call) error {
			return c.done(c.admin().StopConn(admin.StopConnRequest{ID: c.r.PathValue("id")}))
		}},
		{Method: "POST", Pattern: "/api/v1/listeners/{name}/start", serve: startListener},
		{Method: "POST", Pattern: "/api/v1/listeners/{name}/stop", serve: func(c *call) error {
			return c.result(c.admin().StopListener(admin.ListenerRequest{Name: c.name()}))
		}},
		{Method: "POST", Pattern: "/api/v1/images", serve: onMedia((*admin.Admin).RecordImages)},
		{Method: "POST", Pattern: "/api/v1/recover", serve: onMedia((*admin.Admin).Recover)},
		{Method: "POST", Pattern: "/api/v1/log/advance", serve: func(c *call) error { return c.done(c.admin().AdvanceLog(c.ctx())) }},
		{Method: "POST", Pattern: "/api/v1/log/reduce", serve: func(c *call) error {
			removed, err := c.admin().ReduceLog(c.ctx())
			return c.result(map[string]int{"removed": removed}, err)
		}},
		{Method: "POST", Pattern: "/api/v1/log/extents/{extent}/archived", parameters: "through", serve: markArchived},
		{Method: "POST", Pattern: "/api/v1/mqsc", serve: withBody(runScript)},
		{Method: "GET", Pattern: "/api/v1/config", parameters: "type name all", serve: dumpConfig},
	}
}

func startListener(c *call) error {
	address, change, err := c.admin().StartListener(admin.ListenerRequest{Name: c.name()})
	return c.result(struct {
		Address string `json:"address"`
		admin.Change
	}{address, change}, err)
}

func onMedia(operate func(*admin.Admin, context.Context, admin.MediaRequest) (admin.MediaResult, error)) func(*call) error {
	return withBody(func(c *call, request admin.MediaRequest) error {
		if len(request.Names) == 0 && !request.Damaged {
			return badRequest(`the request names no object; send {"names":["QUEUE"]}, or "*" for all`)
		}
		return c.result(operate(c.admin(), c.ctx(), request))
	})
}

func markArchived(c *call) error {
	through := c.flag("through")
	if c.malformed != nil {
		return c.malformed
	}
	return c.done(c.admin().MarkArchived(c.ctx(), c.r.PathValue("extent"), through))
}

// maxScriptOutput bounds what the commands of one script may print.
const maxScriptOutput = 16 << 20

type commandResult struct {
	Command string `json:"command"`
	mqsc.Result
}

type scriptResult struct {
	Results []commandResult `json:"results"`
	// Stopped says why the commands after these were not run.
	Stopped *problem `json:"stopped,omitempty"`
	// ExitCode is what keelq mqsc would have ended with.
	ExitCode int `json:"exitCode"`
}

type scriptRequest struct {
	Script          string `json:"script"`
	SkipUnsupported bool   `json:"skipUnsupported"`
}

func runScript(c *call, request scriptRequest) error {
	execute, answer, size := mqsc.NewExecutor(c.admin()), scriptResult{Results: []commandResult{}}, 0
	bounded := func(ctx context.Context, command mqsc.Command) (result mqsc.Result, err error) {
		if size > maxScriptOutput {
			err = badRequest("the commands so far have printed over %d bytes; send the rest as another script", maxScriptOutput)
		} else {
			result, err = execute(ctx, command)
		}
		if err != nil {
			answer.Stopped = new(problemOf(err))
		}
		return result, err
	}
	collect := func(command mqsc.Command, result mqsc.Result) {
		answer.Results, size = append(answer.Results, commandResult{command.Text, result}), size+len(result.Text)
	}
	options := mqsc.Options{NoEcho: true, SkipUnsupported: request.SkipUnsupported, Observe: collect}
	answer.ExitCode = mqsc.Run(c.ctx(), strings.NewReader(request.Script), io.Discard, bounded, options)
	if answer.ExitCode == mqsc.ExitNotRun && answer.Stopped == nil {
		answer.Stopped = &problem{Message: "the script could not be read to its end; check it with keelq runmqsc -v"}
	}
	return c.json(http.StatusOK, answer)
}

func dumpConfig(c *call) error {
	options := mqsc.DumpOptions{All: c.flag("all"), Type: c.query.Get("type"), Name: c.query.Get("name")}
	if c.malformed != nil {
		return c.malformed
	}
	var script bytes.Buffer
	if err := mqsc.Dump(c.admin(), &script, options); err != nil {
		return err
	}
	return c.ok(plainText, script.Bytes())
}
