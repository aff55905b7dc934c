// Package link carries messages between two processes of a job, and tells when one has fallen silent.
//
// A line is a heartbeat, a message in JSON, or the announcement of one in gob. The first two must
// not change: with them, ranks of different versions tell each other that they differ.
package link

import (
	"bufio"
	"context"
	"encoding/gob"
	"encoding/json"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

const (
	heartbeat, gobFollows = "{}\n", "gob\n"
	maxMessageBytes       = 64 << 20
)

// A Link is one end of a connection. One goroutine at a time may call Receive; any may call the rest.
// Sending leaves it to Receive to notice a broken connection, as the peer may have said why first.
type Link[M any] struct {
	limit   io.LimitedReader
	r       *bufio.Reader
	decoder *gob.Decoder
	quiet   atomic.Int64 // ticks since the peer last said anything

	writing sync.Mutex
	w       io.Writer
	encoder *gob.Encoder
}

// New reads and writes nothing yet, so a greeting or a handshake may come first.
func New[M any](r io.Reader, w io.Writer) *Link[M] {
	l := &Link[M]{limit: io.LimitedReader{R: r}, w: w, encoder: gob.NewEncoder(w)}
	l.r = bufio.NewReader(&l.limit)
	l.decoder = gob.NewDecoder(l.r)
	return l
}

// Send writes m as JSON, which every version can read.
func (l *Link[M]) Send(m M) {
	l.writing.Lock()
	defer l.writing.Unlock()
	_ = json.NewEncoder(l.w).Encode(m)
}

// SendVerbatim writes m as gob, which keeps strings that are not UTF-8 intact and bytes cheap.
func (l *Link[M]) SendVerbatim(m M) {
	l.writing.Lock()
	defer l.writing.Unlock()
	_, _ = io.WriteString(l.w, gobFollows)
	_ = l.encoder.Encode(m)
}

// Receive returns the next message. An error ends the link: the connection has closed, or a message
// is garbled or too long.
func (l *Link[M]) Receive() (m M, err error) {
	line := []byte(heartbeat)
	for string(line) == heartbeat {
		l.limit.N = maxMessageBytes
		if line, err = l.r.ReadBytes('\n'); err != nil {
			return m, err
		}
		l.quiet.Store(0)
	}
	if string(line) == gobFollows {
		err = l.decoder.Decode(&m)
	} else {
		err = json.Unmarshal(line, &m)
	}
	return m, err
}

// Beat sends a heartbeat every tick until ctx ends. It runs beside whatever else the process is
// doing, so slow work is no silence.
func (l *Link[M]) Beat(ctx context.Context) {
	for range Ticks(ctx) {
		l.writing.Lock()
		_, _ = io.WriteString(l.w, heartbeat)
		l.writing.Unlock()
	}
}

// Silent, called once a tick, reports whether Receive has heard nothing for longer than timeout.
func (l *Link[M]) Silent(timeout time.Duration) bool {
	wholeTicks := l.quiet.Add(1) - 1
	return time.Duration(wholeTicks)*Tick > timeout
}
