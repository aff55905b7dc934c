package rendezvous

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"
)

const (
	maxLineBytes = 64 << 20
	// farewell is how long a peer has to take the last message and hang up.
	farewell = time.Second
)

// A message is a line of JSON. An empty one is a heartbeat.
type message struct {
	Data   json.RawMessage `json:",omitempty"`
	Closed bool            `json:",omitempty"`
	Failed string          `json:",omitempty"`
}

// A link is a connection whose ends have proved the token to each other.
type link struct {
	conn  net.Conn
	lines *bufio.Scanner
	peer  Peer
	inbox chan json.RawMessage
	// quiet counts the ticks since the peer last said anything.
	quiet atomic.Int64
}

func newLink(conn net.Conn) *link {
	l := &link{conn: conn, lines: bufio.NewScanner(conn), inbox: make(chan json.RawMessage, 16)}
	l.lines.Buffer(nil, maxLineBytes)
	return l
}

// write leaves it to the reader to notice a broken connection: the peer may have said why first.
func (l *link) write(m message) { _ = json.NewEncoder(l.conn).Encode(m) }

func (l *link) send(value any) {
	data, err := json.Marshal(value)
	if err != nil {
		l.write(message{Failed: err.Error()})
		return
	}
	l.write(message{Data: data})
}

func (l *link) read() (m message, ok bool) {
	ok = l.lines.Scan() && json.Unmarshal(l.lines.Bytes(), &m) == nil
	return m, ok
}

// watch serves a link until the group ends, and ends the group if the peer is lost.
func (g *Group) watch(l *link) {
	g.running.Go(func() { g.listen(l) })
	g.running.Go(func() { g.beat(l) })
	g.running.Go(func() {
		for sleep(g.ended, tick) {
			if time.Duration(l.quiet.Add(1)-1)*tick >= g.config.Timeout {
				g.End(fmt.Errorf("%v has been silent for %v: %w", l.peer, g.config.Timeout, ErrSilent))
				_ = l.conn.SetReadDeadline(time.Now().Add(tick))
				return
			}
		}
		_ = l.conn.SetDeadline(time.Now().Add(farewell))
	})
}

func (g *Group) listen(l *link) {
	defer l.conn.Close()
	for {
		m, ok := l.read()
		l.quiet.Store(0)
		switch {
		case !ok:
			sleep(g.ended, g.config.Grace)
			g.End(fmt.Errorf("%v (process %d) died: its connection closed", l.peer, l.peer.Process))
			return
		case m.Closed:
			g.End(ErrClosed)
			return
		case m.Failed != "":
			g.End(errors.New(m.Failed))
			return
		case m.Data != nil:
			select {
			case l.inbox <- m.Data:
			case <-g.ended.Done():
			}
		}
	}
}

// beat runs beside whatever the rank is doing, so a slow download or load is no silence.
func (g *Group) beat(l *link) {
	for sleep(g.ended, tick) {
		l.write(message{})
	}
	if cause := g.Err(); errors.Is(cause, ErrClosed) {
		l.write(message{Closed: true})
	} else {
		l.write(message{Failed: cause.Error()})
	}
}
