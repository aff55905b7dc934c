package link

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

type note struct {
	Number int      `json:",omitzero"`
	Data   []byte   `json:",omitzero"`
	Words  []string `json:",omitzero"`
}

func TestMessagesArriveIntactAndInOrder(t *testing.T) {
	large := make([]byte, 1<<20)
	rand.Read(large)
	notes := []note{{Words: []string{"", "a\nb", "é\xff\x00"}}, {Words: []string{"a\nb"}}, {Data: large}, {Number: 1}, {}}
	var wire bytes.Buffer
	l := New[note](&wire, &wire)
	for i, n := range notes {
		[]func(note){l.SendVerbatim, l.Send}[i%2](n)
	}
	for i, want := range notes {
		if got, err := l.Receive(); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("message %d: got %d, %q and %d bytes: %v", i, got.Number, got.Words, len(got.Data), err)
		}
	}
	if _, err := l.Receive(); !errors.Is(err, io.EOF) {
		t.Errorf("at the end: got %v", err)
	}
}

func TestTheFormatIsThatOfEveryVersion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var wire bytes.Buffer
		l := New[note](&wire, &wire)
		ctx, stop := context.WithTimeout(t.Context(), 5*Tick/2)
		defer stop()
		l.Beat(ctx)
		l.Send(note{Number: 7})
		if want := "{}\n{}\n{\"Number\":7}\n"; wire.String() != want {
			t.Errorf("got %q, want %q", &wire, want)
		}
		if got, err := l.Receive(); err != nil || got.Number != 7 {
			t.Errorf("after two heartbeats: got %+v, %v", got, err)
		}
	})
}

func TestAGarbledMessageIsAnError(t *testing.T) {
	for _, wire := range []string{"Welcome\n", "\n", "\xff\x00\n", `{"Number":1}`, `{"Number":"one"}` + "\n", gobFollows, gobFollows + "\x03abc"} {
		if got, err := New[note](strings.NewReader(wire), nil).Receive(); err == nil {
			t.Errorf("%q: got %+v", wire, got)
		}
	}
}

type spaces struct{}

func (spaces) Read(p []byte) (int, error) { return copy(p, bytes.Repeat([]byte{' '}, len(p))), nil }

const bound = 64 << 20

func TestAnOversizedMessageIsNotReadToItsEnd(t *testing.T) {
	const gobOf256MiB = gobFollows + "\xfc\x10\x00\x00\x00"
	for _, start := range []string{"{", gobOf256MiB} {
		rest := &io.LimitedReader{R: spaces{}, N: 2 * bound}
		if _, err := New[note](io.MultiReader(strings.NewReader(start), rest), nil).Receive(); err == nil || rest.N < bound {
			t.Errorf("%q: got %v after %d bytes", start, err, 2*bound-rest.N)
		}
	}
}

func TestTheBoundIsOnEachMessageAndNotOnTheirSum(t *testing.T) {
	var wire bytes.Buffer
	l, data := New[note](&wire, &wire), make([]byte, 1<<20)
	for i := range 2 * bound / len(data) {
		l.SendVerbatim(note{Data: data})
		if _, err := l.Receive(); err != nil {
			t.Fatalf("message %d: %v", i, err)
		}
	}
}

func TestSilenceStartsWhenHeartbeatsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const beating, timeout = time.Minute + Tick/2, time.Second
		here, there := net.Pipe()
		defer here.Close()
		l, start := New[note](here, here), time.Now()
		alive, stop := context.WithTimeout(t.Context(), beating)
		defer stop()
		go New[note](there, there).Beat(alive)
		go func() { _, _ = l.Receive() }()
		for range Ticks(t.Context()) {
			if l.Silent(timeout) || time.Since(start) > 2*beating {
				break
			}
		}
		if silence := time.Since(start) - beating; silence < timeout || silence > timeout+2*Tick {
			t.Errorf("gave up after %v of silence, want %v", silence, timeout)
		}
	})
}

// To a process, being stopped is one long tick.
func TestTimeSpentStoppedIsNoSilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, resumed := New[note](nil, nil), time.Time{}
		for range Ticks(t.Context()) {
			if l.Silent(time.Second) {
				break
			}
			if resumed.IsZero() {
				time.Sleep(time.Hour)
				resumed = time.Now()
			}
		}
		if left := time.Since(resumed); left < time.Second-Tick {
			t.Errorf("the peer had only %v of its second left", left)
		}
	})
}

func TestAfterWaitsWholeTicksUnlessCancelled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for d, want := range map[time.Duration]time.Duration{time.Second: time.Second, Tick + 1: 2 * Tick} {
			start, got := time.Now(), time.Duration(0)
			if After(t.Context(), d, func() { got = time.Since(start) }); got != want {
				t.Errorf("%v expired after %v, want %v", d, got, want)
			}
		}
		ctx, stop := context.WithTimeout(t.Context(), time.Second)
		defer stop()
		After(ctx, time.Minute, func() { t.Error("expired after its context had ended") })
	})
}
