package home

import (
	"fmt"
	"net/url"
	"regexp"
	"strings"

	"github.com/keelq/keelq/internal/base/human"
	"github.com/keelq/keelq/internal/base/reason"
)

var validName = regexp.MustCompile(`^[A-Za-z0-9./_%]{1,48}$`)

// CheckName says whether name can be a queue manager's.
func CheckName(name string) error {
	if fault := nameFault(name); fault != nil {
		return reason.QMgrNameError.Errorf("%w", fault)
	}
	return nil
}

func nameFault(name string) error {
	if validName.MatchString(name) {
		return nil
	}
	return fmt.Errorf("%.60q cannot be a queue manager's name; use 1 to 48 of A-Z, a-z, 0-9 and . / _ %%", name)
}

var folderEscapes = strings.NewReplacer("%", "%25", "/", "%2F")

// folderName escapes a dot at either end too: in front it would hide the folder
// or name its parent, and Windows drops one at the end.
func folderName(name string) string {
	folder := folderEscapes.Replace(name)
	if rest, ok := strings.CutPrefix(folder, "."); ok {
		folder = "%2E" + rest
	}
	if rest, ok := strings.CutSuffix(folder, "."); ok {
		folder = rest + "%2E"
	}
	return folder
}

func nameOfFolder(folder string) (string, bool) {
	name, err := url.PathUnescape(folder)
	return name, err == nil && validName.MatchString(name) && folderName(name) == folder
}

// nearest returns the known word that word may be a slip for, or "".
func nearest(word string, known []string) (best string) {
	limit := len(word)/3 + 1
	for _, candidate := range known {
		if d := human.EditDistance(strings.ToLower(word), strings.ToLower(candidate)); d < limit {
			best, limit = candidate, d
		}
	}
	return best
}
