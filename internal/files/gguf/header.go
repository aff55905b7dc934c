package gguf

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
)

const magic = "GGUF"

// Limits far above any real model. They bound what a header can make the parser allocate.
const (
	maxPairs    = 1 << 16
	maxTensors  = 1 << 18
	maxItems    = 1 << 22
	maxName     = 1 << 16
	maxDims     = 4
	maxElements = 1 << 44
)

// A Tensor is a view of a file.
type Tensor struct {
	Name, File string
	Type       *Type
	// Dims has the inputs first.
	Dims []int
	// Data is nil if the type is not one that cleave runs.
	Data []byte
}

func (t *Tensor) elements() int {
	count := 1
	for _, size := range t.Dims {
		count *= size
	}
	return count
}

var errCutShort = errors.New("the file ends within its header: it is cut short or damaged")

// A cursor keeps its first error and then gives zeros, so the parser reads straight through.
type cursor struct {
	rest []byte
	err  error
}

func (c *cursor) fail(err error) {
	if c.err == nil {
		c.rest, c.err = nil, err
	}
}

func (c *cursor) take(count uint64) []byte {
	if count > uint64(len(c.rest)) {
		c.fail(errCutShort)
		return nil
	}
	taken := c.rest[:count:count]
	c.rest = c.rest[count:]
	return taken
}

func (c *cursor) unsigned(size int) uint64 {
	var word [8]byte
	copy(word[:], c.take(uint64(size)))
	return binary.LittleEndian.Uint64(word[:])
}

func (c *cursor) count(what string, limit uint64) int {
	count := c.unsigned(8)
	if count > limit {
		c.fail(fmt.Errorf("the header claims %d %s, over the limit of %d", count, what, limit))
		return 0
	}
	return int(count)
}

func (c *cursor) text() []byte { return c.take(c.unsigned(8)) }

func (c *cursor) name() string { return string(c.take(uint64(c.count("bytes in a name", maxName)))) }

func (c *cursor) value(key string) value {
	v := value{kind: kind(c.unsigned(4)), count: 1}
	if v.isList = v.kind == listKind; v.isList {
		v.kind, v.count = kind(c.unsigned(4)), c.count(fmt.Sprintf("items in %.100q", key), maxItems)
	}
	start := c.rest
	switch size, fixed := kindSizes[v.kind]; {
	case fixed:
		c.take(uint64(size * v.count))
	case v.kind == textKind:
		for i := 0; i < v.count && c.err == nil; i++ {
			c.text()
		}
	default:
		c.fail(fmt.Errorf("key %.100q has a value of the unknown type %d", key, v.kind))
	}
	v.data = start[:len(start)-len(c.rest)]
	return v
}

func (c *cursor) tensor() (t *Tensor, offset uint64) {
	t = &Tensor{Name: c.name()}
	rank, elements := c.unsigned(4), uint64(1)
	if rank > maxDims {
		c.fail(fmt.Errorf("tensor %.100q has %d dimensions, over the limit of %d", t.Name, rank, maxDims))
	}
	for i := uint64(0); i < rank && c.err == nil; i++ {
		size := c.unsigned(8)
		if size > maxElements/elements {
			c.fail(fmt.Errorf("tensor %.100q has an impossible shape", t.Name))
		}
		t.Dims, elements = append(t.Dims, int(size)), elements*max(size, 1)
	}
	if rank == 0 {
		t.Dims = []int{1}
	}
	t.Type = typeOf(c.unsigned(4))
	return t, c.unsigned(8)
}

func checkStart(c *cursor) error {
	if !bytes.Equal(c.take(uint64(len(magic))), []byte(magic)) {
		return errors.New("not a GGUF file")
	}
	switch version := uint32(c.unsigned(4)); {
	case c.err != nil || version == 2 || version == 3:
		return c.err
	case bits.ReverseBytes32(version) <= 3:
		return errors.New("a big-endian GGUF file is not supported")
	default:
		return fmt.Errorf("GGUF version %d is not supported; 2 and 3 are", version)
	}
}

// parse reads one file. What it returns refers to data.
func parse(data []byte) (Metadata, []*Tensor, error) {
	c := &cursor{rest: data}
	if err := checkStart(c); err != nil {
		return nil, nil, err
	}
	tensorCount, pairCount := c.count("tensors", maxTensors), c.count("keys", maxPairs)
	metadata := Metadata{}
	for i := 0; i < pairCount && c.err == nil; i++ {
		key := c.name()
		if _, seen := metadata[key]; seen {
			c.fail(fmt.Errorf("key %.100q is there twice", key))
		}
		metadata[key] = c.value(key)
	}
	var tensors []*Tensor
	var offsets []uint64
	for i := 0; i < tensorCount && c.err == nil; i++ {
		tensor, offset := c.tensor()
		tensors, offsets = append(tensors, tensor), append(offsets, offset)
	}
	if c.err != nil {
		return nil, nil, c.err
	}
	alignment := metadata.Whole("general.alignment", 32)
	if alignment < 1 || alignment&(alignment-1) != 0 {
		return nil, nil, errors.New("general.alignment is no power of two")
	}
	body := c.rest[min(len(c.rest), (len(c.rest)-len(data))&(alignment-1)):]
	for i, tensor := range tensors {
		if err := tensor.place(body, offsets[i]); err != nil {
			return nil, nil, err
		}
	}
	return metadata, tensors, nil
}

func (t *Tensor) place(body []byte, offset uint64) error {
	if !t.Type.runs() {
		return nil
	}
	if t.Dims[0]%t.Type.Group != 0 {
		return fmt.Errorf("tensor %.100q has rows of %d, which is no multiple of %s's %d", t.Name, t.Dims[0], t.Type.Name, t.Type.Group)
	}
	size := uint64(t.Type.bytesOf(t.elements()))
	if offset > uint64(len(body)) || size > uint64(len(body))-offset {
		return fmt.Errorf("tensor %.100q lies past the end of the file: it is cut short or damaged", t.Name)
	}
	t.Data = body[offset:][:size:size]
	return nil
}
