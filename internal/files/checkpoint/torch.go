package checkpoint

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strings"

	"github.com/nlpodyssey/gopickle/types"
)

const (
	zipMagic = "PK\x03\x04"
	// The legacy container opens with two pickled numbers: a signature and its version.
	legacySignature = "119547037146038801333356"
	legacyVersion   = 1001
	protoOpcode     = "\x80"
)

// parseTorch reads either container that torch.save writes.
func parseTorch(data []byte) ([]Tensor, error) {
	var parseContainer func([]byte) (*stateDict, error)
	switch {
	case bytes.HasPrefix(data, []byte(zipMagic)):
		parseContainer = parseZip
	case bytes.HasPrefix(data, []byte(protoOpcode)):
		parseContainer = parseLegacy
	default:
		return nil, fmt.Errorf("not a PyTorch checkpoint: it starts with %q", data[:min(len(data), 16)])
	}
	dict, err := parseContainer(data)
	if err != nil {
		return nil, err
	}
	return dict.tensors()
}

// parseZip reads an archive with one folder, of any name, that holds data.pkl and data/KEY.
func parseZip(data []byte) (*stateDict, error) {
	reader, err := zip.NewReader(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		return nil, fmt.Errorf("cut short or damaged: %w", err)
	}
	archive := zipArchive{data: data, records: map[string]*zip.File{}}
	for _, file := range reader.File {
		_, name, _ := strings.Cut(file.Name, "/")
		archive.records[name] = file
	}
	if archive.records["byteorder"] != nil {
		order, err := archive.record("byteorder")
		if err != nil {
			return nil, err
		}
		if string(order) != "little" {
			return nil, fmt.Errorf("byte order %.20q is not supported", order)
		}
	}
	pickled, err := archive.record("data.pkl")
	if err != nil {
		return nil, err
	}
	dict, _, err := parseStateDict(pickled)
	if err != nil {
		return nil, err
	}
	for _, key := range slices.Sorted(maps.Keys(dict.storages)) {
		store := dict.storages[key]
		if store.data, err = archive.record("data/" + key); err != nil {
			return nil, err
		}
		if len(store.data) != store.size {
			return nil, fmt.Errorf("storage %.40q has %d bytes, where the pickle says %d", key, len(store.data), store.size)
		}
	}
	return dict, nil
}

type zipArchive struct {
	data    []byte
	records map[string]*zip.File
}

// record returns a record's bytes in place. Checking its CRC would mean reading all the weights.
func (a zipArchive) record(name string) ([]byte, error) {
	file := a.records[name]
	if file == nil {
		return nil, fmt.Errorf("the archive has no record %.50q", name)
	}
	if file.Method != zip.Store {
		return nil, fmt.Errorf("record %.50q is compressed, so it cannot be mapped: save the file again with torch.save", name)
	}
	start, err := file.DataOffset()
	if err != nil {
		return nil, fmt.Errorf("record %.50q is damaged: %w", name, err)
	}
	if start < 0 || start > int64(len(a.data)) || file.UncompressedSize64 > uint64(int64(len(a.data))-start) {
		return nil, fmt.Errorf("record %.50q lies outside the file", name)
	}
	return a.data[start:][:file.UncompressedSize64], nil
}

// parseLegacy reads five pickles (signature, version, system, state dict, storage keys), and then
// the storages in the keys' order. They are little-endian whatever the system was.
func parseLegacy(data []byte) (*stateDict, error) {
	data, err := skipLegacyHeader(data)
	if err != nil {
		return nil, err
	}
	dict, data, err := parseStateDict(data)
	if err != nil {
		return nil, err
	}
	value, data, err := unpickle(data, nil)
	if err != nil {
		return nil, err
	}
	keys, ok := value.(*types.List)
	if !ok || keys.Len() != len(dict.storages) {
		return nil, errors.New("the list of storages does not match the pickle")
	}
	for _, item := range *keys {
		key, _ := item.(string)
		store := dict.storages[key]
		if store == nil || store.data != nil {
			return nil, fmt.Errorf("storage %.40q is unknown or listed twice", key)
		}
		if len(data) < lengthSize+store.size {
			return nil, fmt.Errorf("cut short: storage %.40q takes %d bytes and only %d are there", key, lengthSize+store.size, len(data))
		}
		if count, want := binary.LittleEndian.Uint64(data), store.size/store.dtype.Size(); count != uint64(want) {
			return nil, fmt.Errorf("storage %.40q has %d elements, where the pickle says %d", key, count, want)
		}
		store.data, data = data[lengthSize:][:store.size], data[lengthSize+store.size:]
	}
	return dict, nil
}

func skipLegacyHeader(data []byte) ([]byte, error) {
	signature, data, err := unpickle(data, nil)
	if err != nil {
		return nil, err
	}
	if number, ok := signature.(*big.Int); !ok || number.String() != legacySignature {
		return nil, errors.New("not a PyTorch checkpoint: a pickle that torch.save did not write")
	}
	version, data, err := unpickle(data, nil)
	if err != nil {
		return nil, err
	}
	if version != legacyVersion {
		return nil, fmt.Errorf("not version %d of PyTorch's legacy format", legacyVersion)
	}
	_, data, err = unpickle(data, nil)
	return data, err
}
