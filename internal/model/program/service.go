package program

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/keelq/keelq/internal/model/object"
)

// Inserts are what stands for each +NAME+ in a service's attributes.
type Inserts map[string]string

var insertPattern = regexp.MustCompile(`\+[A-Z_][A-Z0-9_]*\+`)

func (in Inserts) apply(attribute, text string) (_ string, err error) {
	return insertPattern.ReplaceAllStringFunc(text, func(insert string) string {
		value, known := in[strings.Trim(insert, "+")]
		if !known {
			err = cmp.Or(err, fmt.Errorf("%s has %s, which stands for nothing here; correct it, or give it a line in service.env", attribute, insert))
		}
		return value
	}), err
}

// Path returns an attribute that names a file, or "" if it is blank.
func (in Inserts) Path(service *object.Def, attribute string) (string, error) {
	path, err := in.apply(attribute, strings.TrimSpace(service.Text(attribute)))
	if err == nil && path != "" && !filepath.IsAbs(path) {
		return "", fmt.Errorf("%s is %q; give a full path", attribute, path)
	}
	return path, err
}

// Command returns the one for "START" or "STOP". Inserts go in after the arguments have been
// split, so no value can add one.
func (in Inserts) Command(service *object.Def, verb string) (Command, error) {
	path, pathErr := in.Path(service, verb+"CMD")
	w, err := split(verb+"ARG", service.Text(verb+"ARG"))
	if err = cmp.Or(pathErr, err); err != nil || path == "" {
		return Command{}, err
	}
	c := Command{Args: []string{path}, Background: true}
	for _, word := range w.list {
		if word, err = in.apply(verb+"ARG", word); err != nil {
			return Command{}, err
		}
		c.Args = append(c.Args, word)
	}
	return c, nil
}

// CheckService judges all that does not depend on the machine.
func CheckService(service *object.Def) (warnings []string, _ error) {
	for _, attribute := range []string{"STARTARG", "STOPARG"} {
		w, err := split(attribute, service.Text(attribute))
		if err != nil {
			return nil, err
		}
		warnings = append(warnings, w.warnings...)
	}
	for _, attribute := range []string{"STARTCMD", "STOPCMD", "STDOUT", "STDERR"} {
		if text := strings.TrimSpace(service.Text(attribute)); text != "" && text[0] != '+' && !filepath.IsAbs(text) {
			warnings = append(warnings, attribute+" is not a full path on this machine, so it cannot be used here")
		} else if strings.HasSuffix(attribute, "CMD") && strings.ContainsAny(text, " |&;<>`$") {
			warnings = append(warnings, fmt.Sprintf("all of %s is taken as the program's path, since nothing goes through a shell; arguments belong in %sARG", attribute, strings.TrimSuffix(attribute, "CMD")))
		}
	}
	return warnings, nil
}
