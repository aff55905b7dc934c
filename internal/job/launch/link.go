package launch

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/cleave/cleave/internal/job/link"
)

// greeting is an agent's first line. Change its number whenever the messages change.
const (
	greetingPrefix = "cleave launch protocol "
	greeting       = greetingPrefix + "4\n"
)

type messageKind int

const (
	msgPrepare  messageKind = iota // to the agent: Timeout, FindPort
	msgHello                       // to the launcher: Hello
	msgStart                       // to the agent: Task
	msgFinished                    // to the launcher: every rank here exited with status 0
	msgFailure                     // to the launcher: Failure
	msgStop                        // to the agent: end whatever is left, with SIGKILL after Timeout
	msgStopped                     // to the launcher: nothing is left, and all output has arrived
	msgData                        // Stream, Data; no data ends the stream
	msgWritten                     // Stream: send more
)

type message struct {
	Kind     messageKind
	Timeout  time.Duration
	FindPort bool
	Hello    *hello
	Task     *task
	Failure  *failure
	Stream   int // 0, 1 or 2, as file descriptors go
	Data     []byte
}

// failure is a reason to end the job.
type failure struct {
	Text string
	// Secondary marks what may only be a reaction: ranks exit with an error when a peer is killed.
	Secondary bool
	// Status is that of a rank that exited.
	Status int
}

func (f *failure) Error() string { return f.Text }

// RankStatus returns the exit status of the rank that ended a job with err, or 0 if the cause was another.
func RankStatus(err error) int {
	if f, ok := errors.AsType[*failure](err); ok {
		return f.Status
	}
	return 0
}

// streamLink joins the launcher and an agent, over pipes or ssh. Each stream has one chunk in
// flight, so a reader that takes its time never holds up heartbeats or news of a death.
type streamLink struct {
	*link.Link[message]
	out     chan message
	in      [3]chan []byte
	written [3]chan struct{}
	closed  <-chan struct{}
	close   func()
}

// newStreamLink starts sending messages and heartbeats to w.
func newStreamLink(r io.Reader, w io.Writer) *streamLink {
	open, cancel := context.WithCancel(context.Background())
	l := &streamLink{Link: link.New[message](r, w), out: make(chan message, 16), closed: open.Done(), close: cancel}
	for i := range l.in {
		l.in[i], l.written[i] = make(chan []byte, 1), make(chan struct{}, 1)
	}
	go l.Beat(open)
	go func() {
		for {
			select {
			case m := <-l.out:
				l.SendVerbatim(m) // arguments need not be UTF-8
			case <-l.closed:
				return
			}
		}
	}()
	return l
}

// send queues m without waiting for the peer, unless the link has long been stuck.
func (l *streamLink) send(m message) {
	select {
	case l.out <- m:
	case <-l.closed:
	}
}

// receive passes control messages to handle until the link ends.
func (l *streamLink) receive(handle func(message)) {
	for {
		m, err := l.Receive()
		if err != nil || m.Stream < 0 || m.Stream >= len(l.in) {
			return
		}
		switch m.Kind {
		case msgData:
			offer(l.in[m.Stream], m.Data)
		case msgWritten:
			offer(l.written[m.Stream], struct{}{})
		default:
			handle(m)
		}
	}
}

func offer[T any](c chan<- T, value T) {
	select {
	case c <- value:
	default:
	}
}

// copyFrom sends r as a stream, and returns once the peer has written all of it.
func (l *streamLink) copyFrom(stream int, r io.Reader) {
	for {
		chunk := make([]byte, 64<<10) // a pipe's capacity, so that ranks' writes stay whole
		n, _ := r.Read(chunk)
		l.send(message{Kind: msgData, Stream: stream, Data: chunk[:n]})
		if n == 0 {
			return
		}
		select {
		case <-l.written[stream]:
		case <-l.closed:
			return
		}
	}
}

// copyTo writes a stream to w until it ends.
func (l *streamLink) copyTo(w io.Writer, stream int) error {
	for {
		select {
		case chunk := <-l.in[stream]:
			if len(chunk) == 0 {
				return nil
			}
			if _, err := w.Write(chunk); err != nil {
				return err
			}
			l.send(message{Kind: msgWritten, Stream: stream})
		case <-l.closed:
			return nil
		}
	}
}

var errOtherVersion = errors.New("its cleave is another version than this one")

// awaitGreeting skips whatever the remote shell's start-up files print.
func awaitGreeting(r *bufio.Reader) error {
	for {
		line, err := r.ReadSlice('\n')
		switch {
		case string(line) == greeting:
			return nil
		case strings.HasPrefix(string(line), greetingPrefix):
			return errOtherVersion
		case err != nil && !errors.Is(err, bufio.ErrBufferFull):
			return fmt.Errorf("no greeting: %w", err)
		}
	}
}
