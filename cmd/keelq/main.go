// Command keelq is a durable, transactional message queue manager. See
// docs/reference/commands.md.
package main

import (
	"os"

	"github.com/keelq/keelq/internal/cli"
)

func main() {
	calmCollector()
	os.Exit(cli.Main(os.Args))
}
