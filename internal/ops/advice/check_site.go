package advice

import (
	"cmp"
	"time"

	"github.com/keelq/keelq/internal/base/human"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/model/site"
)

// A standby that lacks more than this of the latest work is worth a look.
const standbyLag = 10 * time.Second

// checkSite needs no open queue manager.
func checkSite(s *site.Status, g *roster.Status, shell Shell) []Finding {
	watch := Fix{"See how far it has come", shell.Keelq("status")}
	switch l := s.Source; {
	case s.Role == site.Superseded:
		return found(Critical, "This site has been superseded, and serves nobody.", sentence(human.Printable(s.Waiting))+" It follows nobody until it has rejoined.",
			Fix{"Save the messages that are only here", shell.Keelq("standby export", "FOLDER")},
			Fix{"Then make it a standby", shell.Keelq("standby rejoin", "--discard")})
	case s.Role == site.Standby && (l == nil || !l.Connected || l.AsOf.IsZero()):
		detail := sentence(human.Printable(cmp.Or(s.Waiting, "it is looking for its source")))
		if l != nil && !l.AsOf.IsZero() {
			detail += " " + lagSentence(l)
		}
		if l != nil && l.Copying {
			return found(Warning, "This standby is copying the queues.", detail, watch)
		}
		return found(Warning, "This standby does not follow its source.", detail,
			Fix{"On the source's host, see that it runs with --standby-bind", Shell{QMgr: shell.QMgr}.Keelq("status")},
			Fix{"If the source is lost for good, serve here without it", shell.Keelq("promote", "--source-is-gone")})
	case s.Role == site.Standby && l.LagSeconds > standbyLag.Seconds():
		return found(Warning, "This standby lags.", lagSentence(l)+" If that does not fall, its disk or its network is too slow.", watch)
	case s.Role == site.Source && len(s.Standbys) == 0 && (g == nil || g.Role == roster.Active):
		return found(Warning, "No standby follows.", "If this site were lost, so would its work be.",
			Fix{"At the other site, start one, giving this one's address for standbys", Shell{QMgr: shell.QMgr}.Keelq("run", "--follow", "HOST:PORT")})
	}
	var findings []Finding
	for _, l := range s.Standbys {
		f := Finding{Severity: Warning, Object: l.Name, Detail: lagSentence(&l), Fixes: []Fix{{"On its host, examine it", Shell{QMgr: shell.QMgr}.Keelq("doctor")}}}
		switch {
		case !l.Connected:
			f.Summary = sprintf("Standby %s, at %s, has been away for %s.", l.Name, l.Address, human.Duration(time.Since(l.LastHeard)))
		case l.LagSeconds > standbyLag.Seconds():
			f.Summary = sprintf("Standby %s lags.", l.Name)
		default:
			continue
		}
		findings = append(findings, f)
	}
	return findings
}

func lagSentence(l *site.Link) string {
	return sprintf("Log entries that it is known to lack: %d. Seconds of work that it may lack: %.1f.", l.LagEntries, l.LagSeconds)
}
