package mqsc

import "github.com/keelq/keelq/internal/model/object"

func programForms() []*form {
	process := definable{object.Process, "a program that a trigger starts", "Process", "AMQ8010I", "AMQ8012I", "AMQ8011I"}
	service := definable{object.Service, "a program that the queue manager runs", "Service", "AMQ8625I", "AMQ8624I", "AMQ8627I"}
	return []*form{
		process.defineForm(), process.alterForm(), process.deleteForm(),
		definitions("PROCESS", "Shows processes", view{id: "AMQ8407I", title: "Process details", nameKey: "PROCESS", untyped: true}, object.Process),
		service.defineForm(), service.alterForm(), service.deleteForm(),
		definitions("SERVICE", "Shows services", view{id: "AMQ8629I", title: "Service details", nameKey: "SERVICE", untyped: true}, object.Service),
	}
}
