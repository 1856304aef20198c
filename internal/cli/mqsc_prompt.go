package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/peterh/liner"

	"github.com/keelq/keelq/internal/base/textfile"
	"github.com/keelq/keelq/internal/frontend/mqsc"
)

// promptForMQSC runs commands typed at the process's terminal, with line editing, completion and history.
func promptForMQSC(ctx context.Context, out io.Writer, exec mqsc.Executor, historyFile string, o mqsc.Options) (exitCode int) {
	t := &terminal{editor: liner.NewLiner()}
	defer t.editor.Close()
	t.editor.SetCtrlCAborts(true)
	t.editor.SetMultiLineMode(true)
	t.editor.SetTabCompletionStyle(liner.TabPrints)
	t.editor.SetWordCompleter(func(text string, cursor int) (head string, choices []string, tail string) {
		head = string([]rune(text)[:cursor])
		start, choices := mqsc.Complete(ctx, exec, t.earlier+head)
		if start < len(t.earlier) { // the word began on an earlier line
			return head, nil, text[len(head):]
		}
		return head[:start-len(t.earlier)], choices, text[len(head):]
	})
	if err := t.loadHistory(historyFile); err != nil {
		fmt.Fprintf(out, "The command history was not loaded: %v.\n", err)
	}
	exitCode = mqsc.Converse(ctx, t.readLine, out, exec, o)
	if err := t.saveHistory(historyFile); err != nil {
		fmt.Fprintf(out, "The command history was not saved: %v.\n", err)
	}
	return exitCode
}

type terminal struct {
	editor  *liner.State
	earlier string // the lines so far of a continued command, for completion
}

func (t *terminal) readLine(prompt string, continued bool) (string, error) {
	if !continued {
		t.earlier = ""
	}
	text, err := t.editor.Prompt(prompt)
	switch {
	case errors.Is(err, liner.ErrPromptAborted):
		return "", mqsc.ErrAbandoned
	case errors.Is(err, io.EOF):
		fmt.Println() // the editor leaves the cursor after its prompt
		return "", err
	case err != nil:
		return "", err
	}
	if typed := strings.TrimSpace(text); typed != "" && text[0] != '*' {
		if strings.HasSuffix(mqsc.HideSecrets(t.earlier+typed), typed) { // a line with a password is not kept
			t.editor.AppendHistory(text)
		}
		t.earlier += typed[:len(typed)-1]
	}
	return string(textfile.Unreplace([]byte(text))), nil
}

func (t *terminal) loadHistory(path string) error {
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = t.editor.ReadHistory(f)
	return err
}

// saveHistory writes the last liner.HistoryLimit lines, for the owner alone.
func (t *terminal) saveHistory(path string) error {
	const longestLoadable = 4000 // liner stops loading at a line beyond its buffer
	if path == "" {
		return nil
	}
	var all, kept strings.Builder
	if _, err := t.editor.WriteHistory(&all); err != nil {
		return err
	}
	for entry := range strings.Lines(all.String()) {
		if len(entry) <= longestLoadable {
			kept.WriteString(entry)
		}
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return os.WriteFile(path, []byte(kept.String()), 0o600)
}
