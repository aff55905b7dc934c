package rank

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/cleave/cleave/internal/files/checkpoint"
	"github.com/cleave/cleave/internal/job/rendezvous"
)

// agree checks that ranks which a launcher started have the same version, settings and model.
func (m *member) agree(settings Settings) error {
	if m.launched.Size < 2 {
		return nil
	}
	own, err := describe(settings)
	if err != nil {
		return err
	}
	all, err := rendezvous.Exchange(m.group, own)
	if err != nil {
		return err
	}
	// Another version may describe itself otherwise, so that comes first.
	for _, name := range append([]string{"version"}, slices.Sorted(maps.Keys(own))...) {
		for rank, facts := range all {
			if facts[name] != all[0][name] {
				return fmt.Errorf("the ranks differ in %s: %v has %s, and %v has %s", name, m.group.Peers[rank], facts[name], m.group.Peers[0], all[0][name])
			}
		}
	}
	return nil
}

// describe returns what has to be the same on every rank, by name.
func describe(settings Settings) (map[string]string, error) {
	var fields map[string]json.RawMessage
	data, err := json.Marshal(settings)
	if err == nil {
		err = json.Unmarshal(data, &fields)
	}
	if err != nil {
		return nil, err
	}
	delete(fields, "dir")
	facts := map[string]string{"version": Version()}
	for name, value := range fields {
		facts[name] = strings.ReplaceAll(string(value), `"`, "")
	}
	if settings.Dir == "" {
		return facts, nil
	}
	if facts["the model's config.json"], err = digestFile(filepath.Join(settings.Dir, "config.json")); err != nil || settings.RandomWeights {
		return facts, err
	}
	facts["the model's weights"], err = digestWeights(settings.Dir)
	return facts, err
}

// Version is that of cleave's module, with the commit if it was built from a checkout.
func Version() string {
	const module = "github.com/cleave/cleave"
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append(info.Deps, &info.Main) {
			if m.Path == module {
				return cmp.Or(m.Version, "(devel)")
			}
		}
	}
	return "(devel)"
}

const digestFormat = "digest %.6x"

func digestFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	digest := sha256.New()
	_, err = io.Copy(digest, file)
	return fmt.Sprintf(digestFormat, digest.Sum(nil)), err
}

// digestWeights samples large tensors, as no rank is to read the whole model. That tells apart
// two revisions or two fine-tunes, though not a damaged copy.
func digestWeights(dir string) (string, error) {
	const samples, sampleBytes = 4, 16 << 10
	files, err := checkpoint.Open(dir)
	if err != nil {
		return "", err
	}
	defer files.Close()
	digest := sha256.New()
	for _, name := range files.Names() {
		tensor, _ := files.Tensor(name)
		fmt.Fprintln(digest, name, tensor.DType, tensor.Shape)
		length := min(sampleBytes, len(tensor.Data))
		for i := range samples {
			digest.Write(tensor.Data[(len(tensor.Data)-length)*i/(samples-1):][:length])
		}
		files.Release()
	}
	return fmt.Sprintf(digestFormat, digest.Sum(nil)), nil
}
