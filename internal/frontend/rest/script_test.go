package rest

import "testing"

func TestNoRouteDropsPartOfAScriptUnderSuccess(t *testing.T) {
	r := start(t)
	r.do(200, "POST mqsc", `{"script":"ALTER QMGR DEADQ(D) SSLCRLNL(X)"}`).has(`"outcome":"notSupported"`).has(`"exitCode":10`)
	r.do(200, ibmMQSC, `{"type":"runCommand","parameters":{"command":"ALTER QMGR DEADQ(D) SSLCRLNL(X)"}}`, "Content-Type: application/json").
		has(`"overallCompletionCode":2`)
	r.do(200, "POST mqsc", `{"script":"DEFINE QLOCAL(A) +"}`).has(`"outcome":"syntaxError"`).has(`"exitCode":10`)
	r.do(200, "POST mqsc", `{"script":"ALTER QMGR DEADQ(D) SSLCRLNL(X)\nDISPLAY QMGR DEADQ","skipUnsupported":true}`).
		has(`"skipped":["SSLCRLNL"]`).has(`"DEADQ":"D"`).has(`"exitCode":0`)
}
