package mqsc

import (
	"context"

	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/admin"
)

func programForms() []*form {
	process := definable{object.Process, "a program that a trigger starts", "Process", "AMQ8010I", "AMQ8012I", "AMQ8011I"}
	service := definable{object.Service, "a program that the queue manager runs", "Service", "AMQ8625I", "AMQ8624I", "AMQ8627I"}
	ignoreState := admin.Fields{keywordOption("IGNSTATE", "NO YES", "YES succeeds if a server is in that state already")}
	request := func(s *statement) admin.ServiceRequest {
		return admin.ServiceRequest{Name: s.objectName, IgnoreState: s.given["IGNSTATE"] == "YES"}
	}
	return []*form{
		process.defineForm(), process.alterForm(), process.deleteForm(),
		definitions("PROCESS", "Shows processes", view{id: "AMQ8407I", title: "Process details", nameKey: "PROCESS", untyped: true}, object.Process),
		service.defineForm(), service.alterForm(), service.deleteForm(),
		definitions("SERVICE", "Shows services", view{id: "AMQ8629I", title: "Service details", nameKey: "SERVICE", untyped: true}, object.Service),
		{
			verb: "START", object: "SERVICE", name: exactName, help: "Runs a service's STARTCMD, if qm.ini allows services", options: ignoreState,
			run: func(_ context.Context, a *admin.Admin, s *statement) (Result, error) {
				return done("AMQ8733I", "Request to start the service accepted", a.Services().StartService(request(s)))
			},
		},
		{
			verb: "STOP", object: "SERVICE", name: exactName, help: "Runs a service's STOPCMD, or without one signals it", options: ignoreState,
			run: func(_ context.Context, a *admin.Admin, s *statement) (Result, error) {
				change, err := a.Services().StopService(request(s))
				return changed("AMQ8732I", "Request to stop the service accepted", change, err)
			},
		},
		{
			verb: "DISPLAY", object: "SVSTATUS", name: genericName, help: "Shows the services of SERVTYPE(SERVER) that are running",
			shows: admin.ServiceStatusFields,
			run: view{
				id: "AMQ8632I", title: "Service status details", nameKey: "SERVICE", untyped: true,
				brief: []string{"PID", "STATUS"}, list: listing(admin.Reports.ServiceStatus),
			}.run,
		},
	}
}
