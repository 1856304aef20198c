package browsertest

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

const timeout = 30 * time.Second

var chromium context.Context

func startChromium() (stop func(), err error) {
	path, err := exec.LookPath(cmp.Or(os.Getenv("CHROMIUM"), "chromium"))
	if err != nil {
		return nil, fmt.Errorf("%w; install Chromium, or give its path in CHROMIUM", err)
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0)) // as root it will not start otherwise
	allocator, free := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, cancel := chromedp.NewContext(allocator)
	chromium = ctx
	return func() { cancel(); free() }, chromedp.Do(ctx)
}

// tab uses the console as a person does: by what it says, with mouse and keys.
type tab struct {
	t   *testing.T
	ctx context.Context
}

// open fails the test on any exception, and on any breach of the page's policy.
func (s *server) open(place string) *tab {
	ctx, cancel := chromedp.NewContext(chromium)
	b := &tab{s.t, ctx}
	messages, watched := chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(watched)
		for m, err := range messages {
			// A refused call is logged under "network", and shown by the page.
			if err == nil && m.Source != "network" && (m.IsException() || m.Type == "error") {
				s.t.Errorf("the page reports: %v", m)
			}
		}
	}()
	s.t.Cleanup(func() { cancel(); <-watched })
	b.do(chromedp.EmulateViewport(1280, 900), chromedp.Navigate("http://"+s.address+"/#/"+place))
	return b
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	if err := chromedp.Do(b.ctx, steps...); err != nil {
		b.t.Fatal(err)
	}
}

// script fills each %s with an argument, as JSON.
func script(format string, args ...any) string {
	encoded := make([]any, len(args))
	for i, arg := range args {
		encoded[i], _ = json.Marshal(arg)
	}
	return fmt.Sprintf(format, encoded...)
}

func evaluate[T any](b *tab, expression string) T {
	b.t.Helper()
	v, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](expression))
	if err != nil {
		b.t.Fatalf("%s: %v", expression, err)
	}
	return v
}

func (b *tab) await(condition string) {
	b.t.Helper()
	for deadline := time.Now().Add(timeout); ; time.Sleep(20 * time.Millisecond) {
		// While a page is being replaced, nothing can be evaluated in it.
		holds, err := chromedp.Run(b.ctx, chromedp.Evaluate[bool]("Boolean("+condition+")"))
		if err == nil && holds {
			return
		} else if time.Now().After(deadline) {
			b.t.Fatalf("timed out on %s (%v)\nThe page says:\n%.3000s", condition, err, evaluate[string](b, "document.body.innerText"))
		}
	}
}

func (b *tab) see(texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		b.await(script("document.body.innerText.includes(%s)", text))
	}
}

func (b *tab) seeNo(text string) {
	b.t.Helper()
	b.await(script("!document.body.innerText.includes(%s)", text))
}

// front is the dialog, if one is open.
const front = `(document.querySelector("dialog[open]") ?? document)`

// click takes the first link or button whose text is label.
func (b *tab) click(label string) {
	b.t.Helper()
	// Nothing may move between the measuring and the click.
	b.await(`!document.querySelector(".loading")`)
	element := script(`[...`+front+`.querySelectorAll("a, button, summary")].find((e) => e.textContent === %s)`, label)
	b.await(element)
	at := evaluate[[2]float64](b, `((e) => {
		for (const toast of document.querySelectorAll(".toast")) toast.remove();
		e.scrollIntoView({ block: "center" });
		const box = e.getClientRects()[0];
		return [box.x + box.width / 2, box.y + box.height / 2];
	})(`+element+`)`)
	b.do(chromedp.MouseClickXY(at[0], at[1]))
}

// fill replaces the text of a form's field.
func (b *tab) fill(name, text string) {
	b.t.Helper()
	element := script(front+`.querySelector(%s)`, "[name="+name+"]")
	b.await(element)
	evaluate[bool](b, `((e) => (e.focus(), e.select(), true))(`+element+`)`)
	if _, err := chromedp.Call(b.ctx, input.InsertText, input.InsertTextParams{Text: text}); err != nil {
		b.t.Fatal(err)
	}
}

// press sends each key's text with its keydown, as a keyboard does. chromedp sends
// it apart, where the page cannot prevent it.
func (b *tab) press(keys ...string) {
	b.t.Helper()
	for _, key := range strings.Join(keys, "") {
		events := kb.Encode(key)
		down, up := events[0], events[len(events)-1]
		down.Text = events[1].Text
		for _, event := range []*input.DispatchKeyEventParams{down, up} {
			if _, err := chromedp.Call(b.ctx, input.DispatchKeyEvent, *event); err != nil {
				b.t.Fatal(err)
			}
		}
	}
}

// submit fills a dialog with pairs of name and text, and waits for its success.
func (b *tab) submit(verb string, fields ...string) {
	b.t.Helper()
	b.await(`document.querySelector("dialog[open] form")`)
	for i := 0; i < len(fields); i += 2 {
		b.fill(fields[i], fields[i+1])
	}
	b.click(verb)
	b.await(`!document.querySelector("dialog")`)
}

func (b *tab) awaitFile(path, content string) {
	b.t.Helper()
	for deadline := time.Now().Add(timeout); ; time.Sleep(20 * time.Millisecond) {
		if got, err := os.ReadFile(path); string(got) == content {
			return
		} else if time.Now().After(deadline) {
			b.t.Fatalf("the download has %q, %v", got, err)
		}
	}
}
