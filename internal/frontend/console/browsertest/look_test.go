package browsertest

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

var screenshots = flag.String("screenshots", "", "save a picture of each page in this `folder`")

const order = `{"order":%d,"customer":"C-%04d","lines":[{"sku":"KB-204","quantity":2}],"total":149.90}`

// shop is a queue manager with backlogs, a long transaction and a light load.
func shop(t *testing.T) *server {
	s := serve(t, "--log-type", "linear", "--max-log-file-size", "4MiB", "--log-primary-files", "8", "--log-secondary-files", "16")
	random := rand.New(rand.NewPCG(1, 1))
	orders := func(n int) string {
		var b strings.Builder
		for range n {
			fmt.Fprintf(&b, order+"\n", 70000+random.IntN(9999), random.IntN(9999))
		}
		return b.String()
	}
	for _, name := range strings.Fields("AUDIT.TRAIL BILLING.IMPORT ORDERS.NEW ORDERS.FAILED PAYMENTS.SETTLE SHIPPING.LABELS STOCK.UPDATES") {
		s.mqsc("DEFINE QL(" + name + ") MAXDEPTH(100000) BOTHRESH(3) BOQNAME(ORDERS.FAILED)")
	}
	s.keelq(strings.Repeat(strings.Repeat("audit ", 600)+"\n", 3200), "put", "AUDIT.TRAIL")
	s.keelq(orders(412), "put", "PAYMENTS.SETTLE", "--property", "region=EU")
	s.keelq(orders(3), "put", "SHIPPING.LABELS", "--property", "region=EU", "--correlation-id", "cart-1187")
	for _, lease := range s.post("queues/SHIPPING.LABELS/leases?limit=3", "") {
		s.post("leases/"+lease+"/release?outcome=rejected", "")
	}
	s.openTransaction("BILLING.IMPORT")
	s.keelq("", "image", "ORDERS.FAILED") // for its checkpoint

	var load sync.WaitGroup
	t.Cleanup(load.Wait)
	load.Go(func() {
		for started := time.Now(); t.Context().Err() == nil; time.Sleep(100 * time.Millisecond) {
			count := 20 + int(10*math.Sin(time.Since(started).Seconds()/4)) + random.IntN(5)
			puts := strings.Repeat(`,{"queue":"ORDERS.NEW","message":{"body":`+fmt.Sprintf(order, 7, 7)+`}}`, count)
			s.post("batch", `{"puts":[`+puts[1:]+`]}`)
			if leases := s.post("queues/ORDERS.NEW/leases?limit=22", ""); len(leases) > 0 {
				s.post("batch", `{"acks":["`+strings.Join(leases, `","`)+`"]}`)
			}
		}
	})
	return s
}

// lookWell is look for a page on which nothing has failed.
func (b *tab) lookWell(name string) {
	b.t.Helper()
	b.await(`!document.querySelector(".loading, [role=alert]")`)
	b.look(name)
}

// look checks that the page fits each screen, and saves its picture if asked to.
func (b *tab) look(name string) {
	b.t.Helper()
	b.await(`!document.querySelector(".loading")`)
	for _, screen := range []struct {
		name, scheme  string
		width, height int64
	}{{"narrow", "light", 375, 800}, {"dark", "dark", 1280, 900}, {"light", "light", 1280, 900}} {
		media := emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: screen.scheme}}}
		if _, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, media); err != nil {
			b.t.Fatal(err)
		}
		b.do(chromedp.EmulateViewport(screen.width, screen.height))
		if !evaluate[bool](b, `[document.documentElement, ...document.querySelectorAll("dialog, nav, .card, .scroll")].every((e) => e.scrollWidth <= e.clientWidth)`) {
			b.t.Errorf("%s scrolls sideways when %s", name, screen.name)
		}
		if *screenshots == "" {
			continue
		}
		picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
		if err == nil {
			err = os.WriteFile(filepath.Join(*screenshots, name+"-"+screen.name+".png"), picture, 0o644)
		}
		if err != nil {
			b.t.Fatal(err)
		}
	}
}

func TestEveryPageUnderLoad(t *testing.T) {
	s := shop(t)
	b := s.open("queues")
	b.see("AUDIT.TRAIL")
	b.lookWell("queues")
	b.click("Create queue")
	b.see("Backout threshold")
	b.lookWell("create")
	b.press(kb.Escape)

	b.click("ORDERS.FAILED")
	b.see("from SHIPPING.LABELS")
	b.lookWell("queue")
	b.click(evaluate[string](b, `document.querySelector(".preview").textContent`))
	b.see("cart-1187")
	b.lookWell("message")
	b.press(kb.Escape)
	b.click("Put")
	b.lookWell("put")
	b.press(kb.Escape)

	for _, page := range [][2]string{{"Log", "Media recovery"}, {"Connections", "billing"}, {"Doctor", "Checked on"}} {
		b.click(page[0])
		b.see(page[1])
		b.lookWell(strings.ToLower(page[0]))
	}
	b.click("MQSC")
	b.click("DISPLAY QMSTATUS LOG")
	b.press(kb.Enter)
	b.see("LOGTYPE(LINEAR)")
	b.lookWell("mqsc")

	b.click("Overview")
	points := 3
	if *screenshots != "" {
		points = 30 // fills a chart
	}
	b.await(script(`[...document.querySelectorAll(".chart")].filter((c) => c.querySelector(".line")?.getAttribute("d").split("L").length >= %s).length === 4`, points))
	b.await(`parseFloat(document.querySelector(".tile strong").textContent) > 0`)
	b.lookWell("overview")
	b.await(`performance.getEntriesByType("resource").every((r) => r.name.startsWith(location.origin + "/"))`)
}

func TestTheChosenThemeIsKept(t *testing.T) {
	b := serve(t).open("log")
	b.click("Theme: auto")
	b.click("Theme: light")
	b.do(chromedp.Reload())
	b.see("Theme: dark")
	b.await(`getComputedStyle(document.documentElement).colorScheme === "dark"`)
}
