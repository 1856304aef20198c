// Command manual writes keelq's man pages and shell completions, laid out as under
// /usr/share.
package main

import (
	"bytes"
	"errors"
	"log"
	"os"
	"path/filepath"

	"github.com/keelq/keelq/internal/cli"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 {
		log.Fatal("usage: manual DIR VERSION")
	}
	if err := write(os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func write(dir, version string) error {
	root := cli.Commands()
	var bash, zsh, fish bytes.Buffer
	if err := errors.Join(root.GenBashCompletionV2(&bash, true), root.GenZshCompletion(&zsh), root.GenFishCompletion(&fish, true)); err != nil {
		return err
	}
	files := map[string]string{
		"bash-completion/completions/keelq":    bash.String(),
		"zsh/vendor-completions/_keelq":        zsh.String(),
		"fish/vendor_completions.d/keelq.fish": fish.String(),
	}
	for _, cmd := range commands(root) {
		files["man/man1/"+pageName(cmd)+".1"] = manPage(cmd, version)
	}
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			return err
		}
	}
	return nil
}
