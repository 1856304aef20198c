package metrics

import (
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/ops/status"
)

func answers(s *auth.Source) bool { return !s.Failing }

var (
	directoryMetrics = table[auth.Source]{flag("keelq_directory_up", "0 if the directory failed the last time that a login or the doctor asked it.", answers)}
	issuerMetrics    = table[auth.Source]{flag("keelq_issuer_up", "0 if the last fetch of the issuer's keys failed.", answers)}
)

// writeLoginSources is for every member, since each has its own way to them.
func writeLoginSources(p *page, qmgr labels, view status.View) {
	directoryMetrics.write(p, view.Directories(), func(s *auth.Source) labels { return qmgr.and("authinfo", s.Name) })
	issuerMetrics.write(p, view.Issuers(), func(s *auth.Source) labels { return qmgr.and("issuer", s.Name) })
}
