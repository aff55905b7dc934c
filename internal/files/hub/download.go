package hub

import (
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	partialSuffix = ".incomplete"
	chunkSize     = 256 << 10
)

// download stores one file as a blob and links it into the snapshot.
func (r *Repo) download(ctx context.Context, name string) error {
	remote, err := r.client.describe(ctx, r.id, r.commit, name)
	if err != nil {
		return err
	}
	if err := r.cache.create(); err != nil {
		return err
	}
	blob, path := r.cache.blob(remote.hash), filepath.Join(r.dir, name)
	reported := int64(-1)
	report := func(done int64) {
		if done != reported {
			reported = done
			r.report(name, done, remote.size)
		}
	}
	// While another process downloads the file, its progress is ours.
	lock, err := r.cache.lock(ctx, remote.hash, func() { report(max(reported, fileSize(blob+partialSuffix), 0)) })
	if err != nil {
		return err
	}
	defer lock.Close()
	if !isFile(path) {
		if fileSize(blob) != remote.size {
			if err := r.client.downloadBlob(ctx, remote, blob, report); err != nil {
				return err
			}
		}
		if err := r.cache.link(remote.hash, path); err != nil {
			return err
		}
	}
	if reported >= 0 {
		report(remote.size)
	}
	return nil
}

// partial is a blob on its way: a file and the digest of the bytes in it.
type partial struct {
	remote remoteFile
	file   *os.File
	digest hash.Hash
	done   int64
	report func(done int64)
}

// downloadBlob carries on from whatever an earlier run left. Only verified content gets the blob's name.
func (c *client) downloadBlob(ctx context.Context, remote remoteFile, blob string, report func(int64)) error {
	file, err := os.OpenFile(blob+partialSuffix, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return err
	}
	defer file.Close()
	p := &partial{remote: remote, file: file, digest: newDigest(remote), report: report}
	if err := p.resume(ctx); err != nil {
		return err
	}
	inherited := p.done > 0
	if err := c.complete(ctx, p); err != nil {
		return err
	}
	if p.sum() != remote.hash && inherited { // the fault may lie in what a crash left behind
		if err := p.restart(); err != nil {
			return err
		}
		if err := c.complete(ctx, p); err != nil {
			return err
		}
	}
	if p.sum() != remote.hash {
		os.Remove(file.Name())
		return fmt.Errorf("the download is corrupt: its hash is %s, not %s", p.sum(), remote.hash)
	}
	// Blobs are trusted by name from here on, so the content must be on disk before the name is.
	if err := file.Sync(); err != nil {
		return err
	}
	return os.Rename(file.Name(), blob)
}

// complete fetches the rest of the file. Each attempt starts at the Hub, since the signed
// addresses that it redirects to expire.
func (c *client) complete(ctx context.Context, p *partial) error {
	if err := p.checkSpace(); err != nil {
		return err
	}
	p.report(p.done)
	furthest := p.done
	return retry(ctx, func() error {
		err := c.fetchRest(ctx, p)
		if transient, ok := errors.AsType[*transientError](err); ok && p.done > furthest {
			transient.advanced, furthest = true, p.done
		}
		return err
	})
}

func (c *client) fetchRest(ctx context.Context, p *partial) error {
	if p.done == p.remote.size {
		return nil
	}
	resp, err := c.send(ctx, request{method: http.MethodGet, path: p.remote.path, from: p.done, timeout: c.downloadTimeout})
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	switch span := resp.Header.Get("Content-Range"); {
	case resp.StatusCode == http.StatusPartialContent && !strings.HasPrefix(span, fmt.Sprintf("bytes %d-", p.done)):
		return fmt.Errorf("asked for the bytes from %d on, the server sent %.80q", p.done, span)
	case resp.StatusCode != http.StatusPartialContent && p.done > 0: // the server ignores ranges
		if err := p.restart(); err != nil {
			return err
		}
	}
	if _, err := io.CopyBuffer(p, io.LimitReader(resp.Body, p.remote.size-p.done), make([]byte, chunkSize)); err != nil {
		return err
	}
	if p.done < p.remote.size {
		return &transientError{error: fmt.Errorf("the download ended at %d of %d bytes", p.done, p.remote.size)}
	}
	return nil
}

func newDigest(remote remoteFile) hash.Hash {
	if len(remote.hash) == hex.EncodedLen(sha256.Size) {
		return sha256.New()
	}
	digest := sha1.New()
	fmt.Fprintf(digest, "blob %d\x00", remote.size)
	return digest
}

func (p *partial) sum() string { return hex.EncodeToString(p.digest.Sum(nil)) }

// resume digests the bytes already in the file, in steps so that gigabytes can be interrupted.
func (p *partial) resume(ctx context.Context) error {
	size := fileSize(p.file.Name())
	if size > p.remote.size {
		return p.restart()
	}
	for p.done < size {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		n, err := io.CopyN(p.digest, p.file, min(size-p.done, 16*chunkSize))
		if err != nil {
			return err
		}
		p.done += n
	}
	return nil
}

func (p *partial) restart() error {
	p.digest, p.done = newDigest(p.remote), 0
	return p.file.Truncate(0)
}

func (p *partial) Write(data []byte) (int, error) {
	n, err := p.file.Write(data)
	p.digest.Write(data[:n])
	p.done += int64(n)
	p.report(p.done)
	return n, err
}

// checkSpace refuses at once what would otherwise fill the disk and fail much later.
func (p *partial) checkSpace() error {
	dir := filepath.Dir(p.file.Name())
	var disk unix.Statfs_t
	if err := unix.Statfs(dir, &disk); err != nil || disk.Blocks == 0 { // some file systems do not say
		return nil
	}
	if need, free := uint64(p.remote.size-p.done), disk.Bavail*uint64(disk.Frsize); need > free {
		return fmt.Errorf("%w: %d MB to download and %d MB free in %s; HF_HUB_CACHE can move the cache",
			unix.ENOSPC, need/1e6+1, free/1e6, dir)
	}
	return nil
}
