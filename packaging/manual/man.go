package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/keelq/keelq/internal/cli"
)

// Cobra's own generator reads help as Markdown, which takes the * of APP.* and
// the < of a redirection for markup, and it cannot see the flags of IBM's names.

// commands lists cmd and all that its help shows beneath it.
func commands(cmd *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{cmd}
	for _, child := range children(cmd) {
		all = append(all, commands(child)...)
	}
	return all
}

func children(cmd *cobra.Command) []*cobra.Command {
	return slices.DeleteFunc(slices.Clone(cmd.Commands()), func(c *cobra.Command) bool { return !c.IsAvailableCommand() })
}

func pageName(cmd *cobra.Command) string { return strings.ReplaceAll(cmd.CommandPath(), " ", "-") }

var roffEscapes = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`, `"`, `\(dq`, "~", `\(ti`, "^", `\(ha`)

// page is roff. Its methods take plain text.
type page struct{ strings.Builder }

func (p *page) request(format string, args ...any) { fmt.Fprintf(p, "."+format+"\n", args...) }

func (p *page) text(text string) {
	for line := range strings.SplitSeq(text, "\n") {
		// \& keeps a line that starts with a dot from being a request.
		p.WriteString(`\&` + roffEscapes.Replace(line) + "\n")
	}
}

func (p *page) verbatim(text string) {
	p.request("nf")
	p.text(text)
	p.request("fi")
}

// prose keeps the layout of a paragraph that has an indented line.
func (p *page) prose(text string) {
	for i, paragraph := range strings.Split(strings.TrimSpace(text), "\n\n") {
		if i > 0 {
			p.request("PP")
		}
		if lines := "\n" + paragraph; strings.Contains(lines, "\n ") || strings.Contains(lines, "\n\t") {
			p.verbatim(paragraph)
		} else {
			p.text(paragraph)
		}
	}
}

func (p *page) item(term, meaning string) {
	p.request("TP")
	p.request(`B "%s"`, roffEscapes.Replace(term))
	p.text(meaning)
}

func (p *page) flag(f *pflag.Flag) {
	if f.Hidden {
		return
	}
	value, help := pflag.UnquoteUsage(f)
	term := strings.TrimSpace("--" + f.Name + " " + value)
	if f.Shorthand != "" {
		term = "-" + f.Shorthand + ", " + term
	}
	if !slices.Contains([]string{"", "0", "0s", "false", "[]"}, f.DefValue) {
		help += " (default " + f.DefValue + ")"
	}
	p.item(term, help)
}

func manPage(cmd *cobra.Command, version string) string {
	var p page
	name := pageName(cmd)
	p.request(`TH %s 1 "" "keelq %s" "keelq manual"`, strings.ToUpper(name), version)
	p.request("nh")
	p.request("ad l")
	p.request("SH NAME")
	p.WriteString(roffEscapes.Replace(name+" - "+cmd.Short) + "\n")
	p.request("SH SYNOPSIS")
	if cmd.HasAvailableSubCommands() {
		p.text(cmd.CommandPath() + " COMMAND [flags]")
	} else {
		p.text(cmd.UseLine())
	}
	p.request("SH DESCRIPTION")
	p.prose(cmp.Or(cmd.Long, cmd.Short+"."))
	if cmd.HasAvailableSubCommands() {
		p.request("SH COMMANDS")
		for _, child := range children(cmd) {
			p.item(pageName(child)+"(1)", child.Short)
		}
	}
	p.request("SH OPTIONS")
	for line := range strings.Lines(cmd.Annotations[cli.FlagsAnnotation]) {
		term, help, _ := strings.Cut(strings.TrimSpace(line), "\t")
		p.item(strings.TrimSpace(term), help)
	}
	cmd.LocalFlags().VisitAll(p.flag)
	cmd.InheritedFlags().VisitAll(p.flag)
	p.request("SH EXAMPLES")
	p.verbatim(strings.ReplaceAll(strings.TrimPrefix(cmd.Example, "  "), "\n  ", "\n"))
	p.request("SH SEE ALSO")
	if cmd.HasParent() {
		p.request("BR %s (1)", roffEscapes.Replace(pageName(cmd.Parent())))
	} else {
		p.request("BR keelqctl (1),")
		p.text("and the manual in /usr/share/doc/keelq/docs")
	}
	return p.String()
}
