package browsertest

import (
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/keelq/keelq/internal/testkit"
)

// members creates a, b and c, and starts none.
func members(t *testing.T) (group []*server) {
	var peers []string
	for _, name := range []string{"a", "b", "c"} {
		peers = append(peers, name+"="+testkit.FreeAddress(t))
	}
	for _, peer := range peers {
		s := newServer(t)
		s.keelq("", "create", "QM1", "--node", peer[:1], "--peers", strings.Join(peers, ","), "--max-log-file-size", "1MiB")
		group = append(group, s)
	}
	return group
}

func TestAGroupFromJoiningToALostQuorum(t *testing.T) {
	group := members(t)
	a, b, c := group[0], group[1], group[2]
	b.start()
	page := b.open("")
	page.see("Member b is joining its group", "It knows of no active member")
	page.look("group-joining")

	a.start()
	c.start()
	page.see("Member b is a replica", "The active member is a.", "3 of 3 voters reachable; 1 may be lost")
	page.await(`document.querySelectorAll("td .badge.good").length === 3 && !document.querySelector(".notice.warn, .live .notice.bad")`)
	page.lookWell("group-replica")
	a.mqsc("DEFINE QL(ORDERS)")
	page.click("Log")
	page.see("Other members")
	page.click("MQSC")
	page.click("DISPLAY QMSTATUS LOG")
	page.press(kb.Enter)
	page.see("STATUS(REPLICA)")
	page.click("Queues")
	page.see("This page needs the active member")
	page.lookWell("group-needs-active")

	// The page follows its member's role.
	a.keelq("", "group", "hand-over", "b")
	page.see("ORDERS")
	page.seeNo("is a replica")
	a.keelq("", "group", "hand-over", "a")
	page.see("This page needs the active member", "The active member is a.")
	page.await(script(`document.querySelector(".membership a").href === %s`, "http://"+a.address+"/#/queues"))

	active := a.open("")
	c.stop()
	active.see("Puts a second", "No margin", "unreachable", "Member c, at")
	active.lookWell("group-active")
	b.stop()
	active.see("No quorum", "It knows of no active member")
	active.lookWell("group-no-quorum")
}

func TestAnotherMembersAddressIsOnlyEverAWebLink(t *testing.T) {
	page := serve(t).open("")
	page.see("Overview")
	evaluate[bool](page, `(import("./console/group.js").then((module) => (window.group = module)), true)`)
	page.await("window.group")
	for address, want := range map[string]string{
		"javascript:alert(1)":          "",
		"<img src=x>":                  "",
		"https://user:pw@b.test/x?y#z": "https://b.test/#/",
	} {
		membership := script(`group.banner({node: "a", role: "replica", active: {name: "<b>b</b>", http: %s}})`, address)
		if got := evaluate[string](page, membership+`.querySelector("a")?.href ?? ""`); got != want {
			t.Errorf("%s links to %q", address, got)
		}
		page.await(membership + `.textContent.includes("<b>b</b>")`)
	}
}
