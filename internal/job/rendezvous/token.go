package rendezvous

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// errStranger marks a peer that is not of this job.
var errStranger = errors.New("it does not hold this job's token")

const (
	nonceBytes    = 32
	handshakeTime = 10 * time.Second
)

func proof(token, purpose string, parts ...[]byte) []byte {
	mac := hmac.New(sha256.New, []byte(token))
	mac.Write([]byte("cleave rendezvous 1 " + purpose))
	mac.Write(slices.Concat(parts...))
	return mac.Sum(nil)
}

func newNonce() []byte {
	nonce := make([]byte, nonceBytes)
	rand.Read(nonce)
	return nonce
}

// challenge is the listener's half of a handshake in which each end proves that it holds the token,
// without sending it. The caller goes first, so a stranger gets nothing to guess the token from.
func challenge(conn net.Conn, token string) error {
	if err := beginHandshake(conn); err != nil {
		return err
	}
	ours, reply := newNonce(), make([]byte, nonceBytes+sha256.Size)
	if err := writeThenRead(conn, ours, reply); err != nil {
		return err
	}
	theirs := reply[:nonceBytes]
	if !hmac.Equal(reply[nonceBytes:], proof(token, "caller", ours, theirs)) {
		_, _ = conn.Write(make([]byte, sha256.Size)) // so that the caller does not try again
		return errStranger
	}
	if _, err := conn.Write(proof(token, "listener", ours, theirs)); err != nil {
		return err
	}
	return conn.SetDeadline(time.Time{})
}

// respond is the caller's half.
func respond(conn net.Conn, token string) error {
	if err := beginHandshake(conn); err != nil {
		return err
	}
	ours, theirs, reply := newNonce(), make([]byte, nonceBytes), make([]byte, sha256.Size)
	if _, err := io.ReadFull(conn, theirs); err != nil {
		return err
	}
	if err := writeThenRead(conn, slices.Concat(ours, proof(token, "caller", theirs, ours)), reply); err != nil {
		return err
	}
	if !hmac.Equal(reply, proof(token, "listener", theirs, ours)) {
		return errStranger
	}
	return conn.SetDeadline(time.Time{})
}

func writeThenRead(conn net.Conn, out, in []byte) error {
	_, err := conn.Write(out)
	if err == nil {
		_, err = io.ReadFull(conn, in)
	}
	return err
}

// beginHandshake refuses another user's process: an abstract socket has no permissions of its own.
func beginHandshake(conn net.Conn) error {
	if local, ok := conn.(*net.UnixConn); ok {
		raw, err := local.SyscallConn()
		if err != nil {
			return err
		}
		var peer *unix.Ucred
		var peerErr error
		err = raw.Control(func(fd uintptr) { peer, peerErr = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
		if err = errors.Join(err, peerErr); err != nil {
			return err
		}
		if int(peer.Uid) != os.Geteuid() {
			return fmt.Errorf("it belongs to user %d, so %w", peer.Uid, errStranger)
		}
	}
	return conn.SetDeadline(time.Now().Add(handshakeTime))
}
