package rendezvous

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// ShareFile gives every rank of a host the file that create makes on the host's first rank. All of
// the job's ranks call it.
func (g *Group) ShareFile(create func() (*os.File, error)) (file *os.File, err error) {
	local, name := g.Local(), ""
	defer func() {
		if err != nil && file != nil {
			file.Close()
			file = nil
		}
	}()
	if local[0] == g.Self.Rank {
		if file, err = create(); err != nil {
			return nil, err
		}
	}
	if file != nil && len(local) > 1 {
		name = "@cleave-" + rand.Text()
		listener, err := net.Listen("unix", name)
		if err != nil {
			return file, err
		}
		defer listener.Close()
		ctx, stop := context.WithCancel(g.ended)
		defer stop()
		rights := unix.UnixRights(int(file.Fd()))
		go admit(ctx, listener, g.config.Token, new(atomic.Int64), func(conn net.Conn) (keep bool) {
			_, _, _ = conn.(*net.UnixConn).WriteMsgUnix([]byte{0}, rights, nil) // the receiver reports a failure
			return false
		})
	}
	names, err := Exchange(g, name)
	if err == nil && file == nil {
		if file, err = g.fetchFile(names[local[0]]); err != nil {
			err = fmt.Errorf("get shared memory from %v: %w", g.Peers[local[0]], err)
		}
	}
	if err == nil {
		_, err = Exchange(g, true) // the listeners stay until everyone has been served
	}
	return file, err
}

func (g *Group) fetchFile(name string) (*os.File, error) {
	conn, err := g.dial("unix", name)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(g.ended, func() { conn.Close() })()
	control := make([]byte, unix.CmsgSpace(4))
	_, length, _, _, err := conn.(*net.UnixConn).ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return nil, err
	}
	if messages, _ := unix.ParseSocketControlMessage(control[:length]); len(messages) == 1 {
		if fds, _ := unix.ParseUnixRights(&messages[0]); len(fds) == 1 {
			return os.NewFile(uintptr(fds[0]), "shared memory"), nil
		}
	}
	return nil, errors.New("no file came")
}
