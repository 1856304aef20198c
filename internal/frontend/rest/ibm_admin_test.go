package rest

import (
	"slices"
	"testing"

	"github.com/keelq/keelq/internal/ops/admin"
)

const ibmAdmin = "GET /ibmmq/rest/v2/admin/"

func TestIBMQMgrAndInstallation(t *testing.T) {
	r := start(t)
	const running = `{"qmgr":[{"name":"QM1","state":"running"}]}`
	r.do(200, ibmAdmin+"qmgr", "").is(running)
	r.do(200, ibmAdmin+"qmgr/", "").is(running)
	r.do(200, ibmAdmin+"qmgr?state=ended", "").is(`{"qmgr":[]}`)
	r.do(200, ibmAdmin+"qmgr/QM1?status=*&attributes=extended", "").has(`"channelInitiatorState":"running"`, `"connectionCount":0`, `"installationName":"keelq"`, `.000Z"`)
	r.do(404, ibmAdmin+"qmgr/QM2", "").has(`{"error":[{"type":"rest"`, `"reasonCode":2058`)
	r.do(400, ibmAdmin+"qmgr?status=status.mood", "").has("status.mood")
	r.do(200, ibmAdmin+"installation", "").has(`"name":"keelq"`, `"version":"9.4.0.0"`)
	r.do(404, ibmAdmin+"installation/Installation1", "")
}

func TestIBMQueues(t *testing.T) {
	r := start(t)
	r.mqsc("DEFINE QL(APP.IN) MAXDEPTH(7) DESCR('orders')", "DEFINE QL(APP.OUT) PUT(DISABLED)", "DEFINE QA(ALIAS.IN) TARGET(APP.IN)", "DEFINE QM(APP.MODEL) DEFTYPE(PERMDYN)")
	r.do(201, "POST "+ibmQueue(2, "APP.IN")+"/message", "a")
	const queues = ibmAdmin + "qmgr/QM1/queue"
	for query, want := range map[string]string{
		"?name=A*.IN":                 `{"alias":{"targetName":"APP.IN"},"name":"ALIAS.IN","type":"alias"},{"name":"APP.IN","type":"local"}`,
		"?name=APP*&type=model":       `{"model":{"type":"permanentDynamic"},"name":"APP.MODEL","type":"model"}`,
		"?name=NONE":                  ``,
		"?type=cluster":               ``,
		"/APP.IN?applicationHandle=*": `{"applicationHandle":[],"name":"APP.IN","type":"local"}`,
		"/APP.IN?attributes=storage.maximumDepth,cluster.qmgrId&status=status.currentDepth": `{"name":"APP.IN","status":{"currentDepth":1},"storage":{"maximumDepth":7},"type":"local"}`,
		"?filter=status.currentDepth:greaterThan:0":                                         `{"name":"APP.IN","status":{"currentDepth":1},"type":"local"}`,
		"?filter=general.inhibitPut:equalTo:true":                                           `{"general":{"inhibitPut":true},"name":"APP.OUT","type":"local"}`,
		"?filter=general.description:equalTo:ord*":                                          `{"general":{"description":"orders"},"name":"APP.IN","type":"local"}`,
	} {
		r.do(200, queues+query, "").is(`{"queue":[` + want + `]}`)
	}
	r.do(200, queues+"?attributes=*&status=*", "").has(`"uncommittedMessages":0`, `"lastGet":""`, `"messagePersistence":"persistent"`)
	r.do(404, queues+"/APP*", "").has(`"reasonCode":2085`)
	for _, query := range []string{
		"attributes=storage.max", "type=table", "name=*A*", "filter=storage.maximumDepth", "filter=storage.maximumDepth:above:1",
		"filter=storage.maximumDepth:equalTo:many", "filter=cluster.qmgrId:equalTo:x", "filter=general.inhibitPut:equalTo:yes",
	} {
		r.do(400, queues+"?"+query, "")
	}
}

func TestIBMChannels(t *testing.T) {
	r := start(t)
	r.mqsc("DEFINE QL(X) USAGE(XMITQ)", "DEFINE CHL(TO.B) CHLTYPE(SDR) CONNAME('127.0.0.1(1),127.0.0.2') XMITQ(X)", "DEFINE CHL(TO.A) CHLTYPE(RCVR)", "DEFINE CHL(TO.APP) CHLTYPE(SVRCONN)")
	const channels = ibmAdmin + "qmgr/QM1/channel"
	r.do(200, channels+"?name=TO.*", "").is(`{"channel":[{"name":"TO.A","type":"receiver"},{"name":"TO.B","sender":{"connection":` +
		`[{"host":"127.0.0.1","port":1},{"host":"127.0.0.2","port":1414}],"transmissionQueueName":"X"},"type":"sender"}]}`)
	r.do(200, channels+"/TO.A?status=*&attributes=batch.messageLimit", "").is(`{"channel":[{"batch":{"messageLimit":50},"currentStatus":[],"name":"TO.A","savedStatus":[],"type":"receiver"}]}`)
	r.do(200, channels+"?filter=currentStatus.state:equalTo:running", "").is(`{"channel":[]}`)
	r.do(404, channels+"/TO.APP", "")
}

func TestIBMAttributesComeFromFieldsThatExist(t *testing.T) {
	check := func(attrs ibmAttrs, fields admin.Fields) {
		for _, a := range attrs {
			if i := slices.IndexFunc(a.from, func(field string) bool { return fields.Find(field) == nil }); i >= 0 {
				t.Errorf("%s is made of %s, which is no field", a.path, a.from[i])
			}
		}
	}
	for _, resource := range []*ibmObjects{ibmQueues, ibmChannels} {
		check(resource.attrs, admin.FieldsOf(resource.kinds...))
		for _, p := range resource.parts {
			check(p.attrs, p.fields)
		}
	}
}

func TestIBMCommandsInJSONNameTheirRowsAsMQSCDoes(t *testing.T) {
	r := start(t)
	r.mqsc("DEFINE QL(A)", "SET AUTHREC OBJTYPE(QMGR) GROUP('g') AUTHADD(CONNECT)")
	for command, want := range map[string]string{
		`"qualifier":"qstatus","name":"A","parameters":{"type":"queue"},"responseParameters":["curdepth"]`: `{"curdepth":0,"queue":"A","type":"QUEUE"}`,
		`"qualifier":"qmgr","responseParameters":["cmdlevel","version"]`:                                   `{"cmdlevel":940,"qmname":"QM1","version":"09040000"}`,
		`"qualifier":"pubsub","responseParameters":["subcount"]`:                                           `{"qmname":"QM1","status":"ACTIVE","subcount":0,"type":"LOCAL"}`,
		`"qualifier":"authrec","responseParameters":["entity"]`:                                            `{"entity":"g","profile":"self"}`,
		`"qualifier":"chstatus","name":"*","parameters":{"current":"yes"}`:                                 `AMQ8420I`,
	} {
		r.do(200, ibmMQSC, `{"type":"runCommandJSON","command":"display",`+command+`}`).has(want)
	}
}
