// Package gguf reads llama.cpp's files: their metadata, their types of block, and each tensor as it was before the
// converter changed it. Package models says what those changes are, beside each family.
package gguf

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/cleave/cleave/internal/files/checkpoint"
	"github.com/cleave/cleave/internal/files/textfile"
)

// A File is one file, or all parts of a split set.
type File struct {
	// Paths has those of the parts.
	Paths []string
	Metadata
	tensors map[string]*Tensor
	checkpoint.Mappings
}

// Open maps a file and any other parts of its set, and reads only their headers.
func Open(path string) (*File, error) {
	f := &File{tensors: map[string]*Tensor{}}
	if err := f.addParts(path); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	f.Release()
	return f, nil
}

func (f *File) addParts(path string) (err error) {
	if f.Metadata, err = f.add(path); err != nil {
		return err
	}
	count := f.Whole("split.count", 1)
	if count == 0 || count == 1 {
		return nil
	}
	paths := Parts(path)
	if len(paths) != count {
		return fmt.Errorf("%s is one of a set of %d files, so its name has to end as in -00001-of-%05d.gguf", path, count, count)
	}
	if paths[0] != path || f.Whole("split.no", 0) != 0 {
		return fmt.Errorf("%s is not the first part of its set: name %s", path, paths[0])
	}
	for i, part := range paths[1:] {
		metadata, err := f.add(part)
		if errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s: part %d of %d is missing: %w", part, i+2, count, fs.ErrNotExist)
		} else if err != nil {
			return err
		}
		if metadata.Whole("split.no", -1) != i+1 || metadata.Whole("split.count", -1) != count {
			return fmt.Errorf("%s is not part %d of a set of %d", part, i+2, count)
		}
	}
	if want := f.Whole("split.tensors.count", len(f.tensors)); want != len(f.tensors) {
		return fmt.Errorf("%s: the set has %d tensors, but split.tensors.count is %d", path, len(f.tensors), want)
	}
	return nil
}

func (f *File) add(path string) (Metadata, error) {
	data, err := f.Map(path)
	if err != nil {
		return nil, err
	}
	if err := textfile.RefuseLFSPointer(data); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	metadata, tensors, err := parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	for _, tensor := range tensors {
		if other := f.tensors[tensor.Name]; other != nil {
			return nil, fmt.Errorf("%s: tensor %.100q is also in %s", path, tensor.Name, other.File)
		}
		tensor.File, f.tensors[tensor.Name] = path, tensor
	}
	f.Paths = append(f.Paths, path)
	return metadata, nil
}

// Tensors returns all of them, sorted by name.
func (f *File) Tensors() (tensors []*Tensor) {
	for _, name := range slices.Sorted(maps.Keys(f.tensors)) {
		tensors = append(tensors, f.tensors[name])
	}
	return tensors
}
