package control

import (
	"strings"

	"github.com/keelq/keelq/internal/frontend/mqsc"
)

// MQSC runs one command. It opens no session, so it still works during a quiesce.
var MQSC = define("mqsc", func(c *call, command mqsc.Command) (mqsc.Result, error) {
	m, err := c.host.Manager()
	if err != nil {
		return mqsc.Result{}, err
	}
	return mqsc.NewExecutor(Owner(m))(c.ctx, command)
})

// DumpConfig gives the definitions as an MQSC script.
var DumpConfig = define("config dump", func(c *call, options mqsc.DumpOptions) (string, error) {
	m, err := c.host.Manager()
	if err != nil {
		return "", err
	}
	var script strings.Builder
	err = mqsc.Dump(Owner(m), &script, options)
	return script.String(), err
})
