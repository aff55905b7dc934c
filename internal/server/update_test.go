package server

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cleave/cleave/internal/testkit/testmodel"
)

const (
	updateRoute = "/v1/weights/update"
	loadRoute   = "/v1/adapter/load"
	unloadRoute = "/v1/adapter/unload"
	adapterDir  = "../../testdata/adapters/bloom"
)

func TestUpdateRoutesAreOffByDefault(t *testing.T) {
	f := start(t, nil)
	for _, route := range []string{updateRoute, loadRoute, unloadRoute} {
		if status, _ := f.ask(route, `{"path": "."}`); status != http.StatusNotFound {
			t.Errorf("%s: %d", route, status)
		}
	}
}

func TestUpdateRoutesReadOnlyBelowTheirFolder(t *testing.T) {
	top, outside := t.TempDir(), testmodel.Merge(t, adapterDir)
	in := func(name string) string { return filepath.Join(top, name) }
	up, _ := filepath.Rel(top, outside)
	const config = "/adapter_config.json"
	linking := func(folder, target string) error {
		return errors.Join(os.CopyFS(in(folder), os.DirFS(adapterDir)), os.Remove(in(folder+config)), os.Symlink(target+config, in(folder+config)))
	}
	if err := errors.Join(
		os.CopyFS(in("run/adapter"), os.DirFS(adapterDir)), os.CopyFS(in("weights"), os.DirFS(modelDir)),
		os.Symlink("run/adapter", in("latest")), os.Symlink(outside, in("absolute")), os.Symlink(up, in("relative")),
		linking("file-inside", "../run/adapter"), linking("file-outside", "../"+up),
		os.CopyFS(in("folder-link"), os.DirFS(adapterDir)), os.Symlink("../file-outside", in("folder-link/shards")),
	); err != nil {
		t.Fatal(err)
	}
	f := start(t, func(o *Options) { o.UpdateDir = top })
	logprobs := func() []float32 {
		_, r := f.ask(textRoute, `{"prompt": [5, 6, 7], "temperature": 0, "logprobs": 0, "max_tokens": 2}`)
		return r.Choices[0].Logprobs.Values
	}
	base := logprobs()
	for _, name := range []string{
		"", "absent", outside, up, "run/../" + up, "absolute", "relative", "file-outside", "folder-link", "latest" + config,
	} {
		for _, route := range []string{updateRoute, loadRoute} {
			if status, r := f.ask(route, fmt.Sprintf(`{"path": %q}`, name)); status != http.StatusBadRequest || r.Error.Param != "path" {
				t.Errorf("%s of %q: %d, %v", route, name, status, r.Error)
			}
		}
	}
	if status, r := f.ask(updateRoute, `{"path": "latest"}`); status != http.StatusBadRequest || !strings.Contains(r.Error.Message, "no weights") {
		t.Errorf("an adapter as weights: %d, %v", status, r.Error)
	}
	for _, c := range []struct {
		route, name string
		adapted     bool
	}{
		{updateRoute, "weights", false},
		{loadRoute, "run/adapter/", true},
		{unloadRoute, "", false},
		{loadRoute, "latest", true},
		{loadRoute, "file-inside", true},
	} {
		if status, r := f.ask(c.route, fmt.Sprintf(`{"path": %q}`, c.name)); status != http.StatusOK || slices.Equal(logprobs(), base) == c.adapted {
			t.Errorf("%v: %d, %v", c, status, r.Error)
		}
	}
}
