package mqsc

import (
	"context"
	"strings"

	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/admin"
)

func topicStatusForm() *form {
	return &form{
		verb: "DISPLAY", object: "TPSTATUS", name: topicString, help: "Shows topic strings, their subscriptions or their publishers; # and + are wildcards",
		options: admin.Fields{keywordOption("TYPE", "TOPIC SUB PUB", "SUB shows each subscription, and PUB each publisher")},
		shows:   admin.TopicStatusFields.With(admin.TopicSubscriberFields).With(admin.TopicPublisherFields),
		run: func(ctx context.Context, a *admin.Admin, s *statement) (Result, error) {
			list, fields := admin.Reports.TopicStatus, admin.TopicStatusFields
			switch s.given["TYPE"] {
			case "SUB":
				list, fields = admin.Reports.TopicSubscribers, admin.TopicSubscriberFields
			case "PUB":
				list, fields = admin.Reports.TopicPublishers, admin.TopicPublisherFields
			}
			v := view{id: "AMQ8754I", title: "Topic status details", nameKey: "TOPICSTR", untyped: true, list: listing(list)}
			return v.run(ctx, a, s.narrowed(fields))
		},
	}
}

func pubSubForm() *form {
	return &form{
		verb: "DISPLAY", object: "PUBSUB", help: "Shows how many subscriptions and topic strings there are", shows: admin.PubSubFields,
		options: admin.Fields{keywordOption("TYPE", "ALL LOCAL PARENT CHILD", "There are no hierarchies, so PARENT and CHILD find none")},
		run: view{
			id: "AMQ8723I", title: "Publish and subscribe status details", nameKey: "QMNAME", always: []string{"STATUS"},
			list: func(a *admin.Admin, s *statement, q admin.Query) ([]admin.Object, error) {
				if which := s.given["TYPE"]; which == "PARENT" || which == "CHILD" {
					return findNone(a, s, q)
				}
				return a.Reports().PubSub(q)
			},
		}.run,
	}
}

func findNone(a *admin.Admin, _ *statement, _ admin.Query) ([]admin.Object, error) {
	return nil, a.Ping()
}

// clusterForms answer as IBM MQ does for a queue manager that is in no cluster.
func clusterForms() (all []*form) {
	for objectType, kinds := range map[string][]object.Kind{"CLUSQMGR": {object.Channel}, "QCLUSTER": queueKinds, "TCLUSTER": {object.Topic}} {
		f := &form{verb: "DISPLAY", object: objectType, name: genericName, help: "Finds none, since there are no clusters", run: view{list: findNone}.run}
		for _, name := range strings.Fields("CHANNEL CLUSNL CLUSTER") {
			f.options = append(f.options, nameOption(name, "Accepted"))
		}
		// Any value may be asked for, since no row is there to have one.
		for _, name := range append(admin.FieldsOf(kinds...).Names(), strings.Fields(documented[objectType])...) {
			f.shows = f.shows.With(admin.Fields{{Name: name, Type: object.String}})
		}
		all = append(all, f)
	}
	return all
}
