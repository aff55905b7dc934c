package hub

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

const (
	maxListingSize = 64 << 20

	// A redirect's own ETag and length describe the redirect. These describe the file.
	linkedETagHeader = "X-Linked-Etag"
	linkedSizeHeader = "X-Linked-Size"
)

// listing returns a revision's commit and files. With a cached copy to fall back on, it makes one
// short attempt.
func (c *client) listing(ctx context.Context, id, revision string, cached bool) (commit string, files []string, err error) {
	req := request{method: http.MethodGet, path: "/api/models/" + id + "/revision/" + url.PathEscape(revision), timeout: c.metadataTimeout}
	if cached {
		req.timeout = cmp.Or(req.timeout, cachedTimeout)
	}
	var body []byte
	err = retry(ctx, func() (err error) {
		body, err = c.readAll(ctx, req)
		// If not even this first request can connect, there is no network, and waiting will not help.
		if transient, ok := errors.AsType[*transientError](err); ok && (cached || neverConnected(err)) {
			return transient.error
		}
		return err
	})
	if err != nil {
		return "", nil, err
	}
	if commit, files, err = parseListing(body); err != nil {
		return "", nil, fmt.Errorf("%s does not answer like a Hub, so check HF_ENDPOINT and any proxy: %w", c.endpoint.Host, err)
	}
	if commitPattern.MatchString(revision) && commit != revision {
		return "", nil, fmt.Errorf("%s offers commit %s instead", c.endpoint.Host, commit)
	}
	return commit, files, nil
}

func neverConnected(err error) bool {
	failed, ok := errors.AsType[*net.OpError](err)
	return ok && (failed.Op == "dial" || failed.Op == "proxyconnect")
}

func (c *client) readAll(ctx context.Context, req request) ([]byte, error) {
	resp, err := c.send(ctx, req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	return io.ReadAll(io.LimitReader(resp.Body, maxListingSize))
}

// parseListing drops the names that could not be stored safely. No model needs such a file.
func parseListing(body []byte) (commit string, files []string, err error) {
	var info struct {
		SHA      string
		Siblings []struct{ RFilename string }
	}
	if err := json.Unmarshal(body, &info); err != nil {
		return "", nil, err
	}
	if !commitPattern.MatchString(info.SHA) {
		return "", nil, fmt.Errorf("%.80q is not a commit id", info.SHA)
	}
	for _, file := range info.Siblings {
		if isRelativeName(file.RFilename) {
			files = append(files, file.RFilename)
		}
	}
	slices.Sort(files)
	return info.SHA, slices.Compact(files), nil
}

// remoteFile is a file of one commit.
type remoteFile struct {
	path string // below the endpoint
	hash string // SHA-256 for a file in Git LFS, and git's SHA-1 for any other
	size int64
}

func (c *client) describe(ctx context.Context, id, commit, name string) (remoteFile, error) {
	address := url.URL{Path: "/" + id + "/resolve/" + commit + "/" + name}
	file := remoteFile{path: address.EscapedPath()}
	var resp *http.Response
	err := retry(ctx, func() (err error) {
		resp, err = c.send(ctx, request{method: http.MethodHead, path: file.path, timeout: c.metadataTimeout})
		return err
	})
	if err != nil {
		return file, err
	}
	resp.Body.Close()

	etag := resp.Header.Get("ETag")
	for hop := resp; hop != nil; hop = hop.Request.Response { // back to the Hub's own answer
		etag = cmp.Or(hop.Header.Get(linkedETagHeader), etag)
	}
	if file.hash = strings.Trim(strings.TrimPrefix(etag, "W/"), `"`); !hashPattern.MatchString(file.hash) {
		return file, fmt.Errorf("the server's ETag %.80q is not a hash to verify the file by", etag)
	}
	file.size, err = strconv.ParseInt(cmp.Or(resp.Header.Get(linkedSizeHeader), resp.Header.Get("Content-Length")), 10, 64)
	if err != nil || file.size < 0 {
		return file, errors.New("the server does not give the file's size")
	}
	return file, nil
}
