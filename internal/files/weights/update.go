package weights

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/internal/files/checkpoint"
	"github.com/cleave/cleave/internal/files/jsonfile"
	"github.com/cleave/cleave/models"
	"github.com/cleave/cleave/models/graph"
)

// An Update is a checkpoint of tensors that are to replace some or all of a model's.
type Update struct {
	// Model reads as the model will once the update is committed.
	*Model
	target  *Model
	source  *checkpoint.Checkpoint
	changed map[string]checkpoint.Tensor
	// earlier has the copies of earlier updates.
	earlier map[*spool]bool
	// copies and kept are what Keep has saved.
	copies *spool
	kept   map[string]replacement
}

// A replacement is a tensor of an update. Once that is committed, its Data has only what Keep saved.
type replacement struct {
	checkpoint.Tensor
	in *spool
}

// OpenUpdate maps the checkpoint in dir, having checked that each of its tensors fits the model.
func (m *Model) OpenUpdate(dir string) (*Update, error) {
	if m.files == nil {
		return nil, errors.New("a model with random weights cannot be updated")
	}
	source, err := checkpoint.Open(dir)
	if err != nil {
		return nil, err
	}
	view := *m
	view.replaced = map[string]replacement{}
	u := &Update{Model: &view, target: m, source: source, changed: map[string]checkpoint.Tensor{}, earlier: map[*spool]bool{}}
	for name, tensor := range m.replaced {
		if view.replaced[name] = tensor; tensor.in != nil {
			u.earlier[tensor.in] = true
		}
	}
	if err = m.requireSameGraph(filepath.Join(dir, "config.json")); err == nil {
		err = adoptNames(source, m.Graph)
	}
	if err == nil {
		err = u.matchTensors()
	}
	if err == nil && len(u.changed) == 0 {
		err = fmt.Errorf("%s: the checkpoint has none of the model's tensors", dir)
	}
	if err != nil {
		u.Close()
		return nil, err
	}
	return u, nil
}

// requireSameGraph refuses a config, if there is one, that would make a fresh load compute something else.
func (m *Model) requireSameGraph(path string) error {
	config, err := jsonfile.ReadText(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	var graphs [2]*graph.Graph
	for i, data := range [][]byte{m.config, config} {
		if graphs[i], err = models.Build(data, m.files.Names()); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	if !reflect.DeepEqual(graphs[0].Nodes, graphs[1].Nodes) {
		return fmt.Errorf("%s describes another model than the running one; an update changes only weights", path)
	}
	return nil
}

func (u *Update) matchTensors() error {
	list, err := u.List()
	if err != nil {
		return err
	}
	known := u.bySpelling(list)
	for _, name := range u.source.Names() {
		tensor, _ := u.source.Tensor(name)
		weight, ok := known[name]
		_, inBase := u.files.Tensor(name)
		other, twice := u.changed[weight.Tensor]
		switch {
		case !ok && (u.isUnused(name) || inBase && !u.Quantized()):
			continue
		case !ok && inBase, u.quantized[weight.Tensor] != nil:
			return fmt.Errorf("%s: tensor %.200s: %w: of a checkpoint that came quantized, only the floats can be replaced", tensor.File, name, models.ErrUnsupported)
		case !ok:
			return fmt.Errorf("%s: tensor %.200s has no place in the model", tensor.File, name)
		case twice && !sameTensor(tensor, other):
			return fmt.Errorf("%s: tensors %s and %s differ, but are one weight in the running model", tensor.File, other.Name, name)
		}
		u.changed[weight.Tensor], u.replaced[weight.Tensor] = tensor, replacement{Tensor: tensor}
		if _, err := u.Tensor(weight); err != nil {
			return err
		}
		if weight.Width == 0 {
			if _, err := FiniteFloats(tensor, 1); err != nil {
				return fmt.Errorf("%s: %w", tensor.File, err)
			}
		}
	}
	return nil
}

// bySpelling indexes weights by each name that a file may give them.
func (m *Model) bySpelling(list []Weight) map[string]autotp.Slice {
	known := map[string]autotp.Slice{}
	for _, weight := range list {
		known[weight.Tensor], known[strings.TrimPrefix(weight.Tensor, m.Graph.Prefix)] = weight.Slice, weight.Slice
	}
	for _, node := range m.Graph.Nodes {
		if op, ok := node.Op.(graph.Linear); ok && op.Copy != "" {
			known[op.Copy] = known[op.Weight]
		}
	}
	for alias, name := range m.Graph.Aliases {
		if slice, ok := known[name]; ok {
			known[alias] = slice
		}
	}
	return known
}

// Linears returns the weights of the linear layers and experts, by each name that a file may give them.
func (m *Model) Linears() (map[string]autotp.Slice, error) {
	list, err := m.List()
	known := m.bySpelling(list)
	for _, node := range m.Graph.Nodes {
		if op, ok := node.Op.(graph.Embed); ok {
			delete(known, op.Weight)
			delete(known, strings.TrimPrefix(op.Weight, m.Graph.Prefix))
		}
	}
	maps.DeleteFunc(known, func(_ string, slice autotp.Slice) bool { return slice.Width == 0 })
	return known, err
}

// Changes reports whether the update replaces any of the slices' tensors.
func (u *Update) Changes(parts []autotp.Slice) bool {
	return slices.ContainsFunc(parts, func(part autotp.Slice) bool {
		_, changed := u.changed[part.Tensor]
		return changed
	})
}

// RequireIntact returns an error if a slice would be read from a file that the model was opened
// with, and that file has been written to since.
func (u *Update) RequireIntact(parts []autotp.Slice) error {
	for _, part := range parts {
		if _, replaced := u.replaced[part.Tensor]; replaced {
			continue
		}
		names := []string{part.Tensor}
		if codes := u.quantized[part.Tensor]; codes != nil {
			names = codes.Tensors
		}
		for _, name := range names {
			if tensor, _ := u.find(name); u.watched[tensor.File].changed() {
				return fmt.Errorf("%s has been overwritten, so the update has to include tensor %s too", tensor.File, name)
			}
		}
	}
	return nil
}

// Keep saves a private copy of those slices that the update replaces. It is for the slices that a
// later update may have to pack again, by when this one's files may be gone.
func (u *Update) Keep(parts []autotp.Slice) (err error) {
	pieces := map[string][]autotp.Range{}
	for _, part := range parts {
		if tensor, changed := u.changed[part.Tensor]; changed {
			pieces[part.Tensor] = append(pieces[part.Tensor], byteRanges(tensor, part)...)
		}
	}
	if len(pieces) > 0 {
		if u.copies, u.kept, err = newSpool(u.changed, pieces, u.Release); err != nil {
			return fmt.Errorf("keep a copy of the update: %w", err)
		}
	}
	return nil
}

// byteRanges returns the parts of a tensor's data that hold a slice's rows.
func byteRanges(tensor checkpoint.Tensor, part autotp.Slice) []autotp.Range {
	if part.Width == 0 || part.Transposed || !slices.Equal(tensor.Strides, []int{part.Width, 1}) {
		return []autotp.Range{{To: len(tensor.Data)}}
	}
	var ranges []autotp.Range
	for _, run := range part.Rows {
		row := part.Width * tensor.DType.Size()
		ranges = append(ranges, autotp.Range{From: run.From * row, To: run.To * row})
	}
	return ranges
}

// Commit makes the update part of the model that it was opened for.
func (u *Update) Commit() {
	for name, tensor := range u.changed {
		u.target.replaced[name].in.drop()
		kept, ok := u.kept[name]
		if !ok {
			kept.Tensor, kept.Data = tensor, nil
		}
		u.replaced[name] = kept
		kept.in.hold()
	}
	u.target.replaced = u.replaced
}

// Release lets go of the pages that have been read.
func (u *Update) Release() {
	u.Model.Release()
	u.source.Release()
	for s := range u.earlier {
		s.release()
	}
}

// Close unmaps the update's files, committed or not.
func (u *Update) Close() {
	u.copies.drop()
	_ = u.source.Close() // it was only read
}
