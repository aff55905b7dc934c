package rendezvous

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/cleave/cleave/internal/job/link"
)

// farewell is how long a peer has to take the last message and hang up.
const farewell = time.Second

// A message keeps its fields from version to version, so that ranks can compare their versions.
type message struct {
	Data   json.RawMessage `json:",omitempty"`
	Closed bool            `json:",omitempty"`
	Failed string          `json:",omitempty"`
}

// A peerLink is a connection whose ends have proved the token to each other.
type peerLink struct {
	*link.Link[message]
	conn  net.Conn
	peer  Peer
	inbox chan json.RawMessage
}

func newPeerLink(conn net.Conn) *peerLink {
	return &peerLink{Link: link.New[message](conn, conn), conn: conn, inbox: make(chan json.RawMessage, 16)}
}

func (l *peerLink) send(value any) {
	data, err := json.Marshal(value)
	if err != nil {
		l.Send(message{Failed: err.Error()})
		return
	}
	l.Send(message{Data: data})
}

// watch serves a link until the group ends, and ends the group if the peer is lost.
func (g *Group) watch(l *peerLink) {
	g.running.Go(func() { g.listen(l) })
	g.running.Go(func() { g.beat(l) })
	g.running.Go(func() {
		for range link.Ticks(g.ended) {
			if l.Silent(g.config.Timeout) {
				g.End(fmt.Errorf("%v has been silent for %v: %w", l.peer, g.config.Timeout, ErrSilent))
				_ = l.conn.SetReadDeadline(time.Now().Add(link.Tick))
				return
			}
		}
		_ = l.conn.SetDeadline(time.Now().Add(farewell))
	})
}

func (g *Group) listen(l *peerLink) {
	defer l.conn.Close()
	for {
		m, err := l.Receive()
		switch {
		case err != nil:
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

// beat sends heartbeats until the group ends, and then the cause.
func (g *Group) beat(l *peerLink) {
	l.Beat(g.ended)
	if cause := g.Err(); errors.Is(cause, ErrClosed) {
		l.Send(message{Closed: true})
	} else {
		l.Send(message{Failed: cause.Error()})
	}
}
