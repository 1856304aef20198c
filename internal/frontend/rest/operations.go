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

func stopConnection(c *call) error {
	return c.done(c.admin().StopConn(admin.StopConnRequest{ID: c.r.PathValue("id")}))
}

func startListener(c *call) error {
	address, change, err := c.admin().Listeners().StartListener(admin.ListenerRequest{Name: c.name()})
	return c.result(struct {
		Address string `json:"address"`
		admin.Change
	}{address, change}, err)
}

func stopListener(c *call) error {
	return c.result(c.admin().Listeners().StopListener(admin.ListenerRequest{Name: c.name()}))
}

func startService(c *call) error {
	return c.result(admin.Change{}, c.admin().Services().StartService(admin.ServiceRequest{Name: c.name()}))
}

func stopService(c *call) error {
	return c.result(c.admin().Services().StopService(admin.ServiceRequest{Name: c.name()}))
}

func reduceLog(c *call) error {
	removed, err := c.admin().Log().ReduceLog(c.ctx(), false)
	return c.result(map[string]int{"removed": removed}, err)
}

func onMedia(operate func(admin.Log, context.Context, admin.MediaRequest) (admin.MediaResult, error)) func(*call) error {
	return withBody(func(c *call, request admin.MediaRequest) error {
		if len(request.Names) == 0 && !request.Damaged {
			return badRequest(`the request names no object; send {"names":["QUEUE"]}, or "*" for all`)
		}
		return c.result(operate(c.admin().Log(), c.ctx(), request))
	})
}

func markArchived(c *call) error {
	return c.done(c.admin().Log().MarkArchived(c.ctx(), c.r.PathValue("extent"), c.flag("through")))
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
	execute, script, size := mqsc.NewExecutor(c.admin()), scriptResult{Results: []commandResult{}}, 0
	bounded := func(ctx context.Context, command mqsc.Command) (result mqsc.Result, err error) {
		if size > maxScriptOutput {
			err = badRequest("the commands so far have printed over %d bytes; send the rest as another script", maxScriptOutput)
		} else {
			result, err = execute(ctx, command)
		}
		if err != nil {
			script.Stopped = new(problemOf(err))
		}
		return result, err
	}
	collect := func(command mqsc.Command, result mqsc.Result) {
		script.Results, size = append(script.Results, commandResult{mqsc.HideSecrets(command.Text), result}), size+len(result.Text)
	}
	options := mqsc.Options{NoEcho: true, SkipUnsupported: request.SkipUnsupported, Observe: collect}
	script.ExitCode = mqsc.Run(c.ctx(), strings.NewReader(request.Script), io.Discard, bounded, options)
	if script.ExitCode == mqsc.ExitNotRun && script.Stopped == nil {
		script.Stopped = &problem{Message: "the script could not be read to its end; check it with keelq runmqsc -v"}
	}
	return c.json(http.StatusOK, script)
}

func dumpConfig(c *call) error {
	options := mqsc.DumpOptions{All: c.flag("all"), Type: c.query.Get("type"), Name: c.query.Get("name")}
	var script bytes.Buffer
	err := mqsc.Dump(c.admin(), &script, options)
	return c.ok(response{contentType: plainText, body: script.Bytes()}, err)
}
