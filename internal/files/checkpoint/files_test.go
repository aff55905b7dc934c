package checkpoint

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestFilesPicksOnlyWhatIsNeeded(t *testing.T) {
	dir := folderWith(t, map[string][]byte{
		"model.safetensors.index.json": []byte(`{"weight_map": {"a": "2.safetensors", "b": "1.safetensors", "c": "2.safetensors"}}`),
		"pytorch_model.bin.index.json": []byte("\ufeff" + `{"metadata": {"x": NaN}, "weight_map": {"a": "sub/1.bin"}}`),
	})
	for available, want := range map[string]string{
		"pytorch_model.bin model.safetensors.index.json model.safetensors":                         "model.safetensors",
		"pytorch_model.bin model.safetensors.index.json 1.safetensors 2.safetensors 3.safetensors": "model.safetensors.index.json 1.safetensors 2.safetensors",
		"pytorch_model.bin.index.json pytorch_model.bin consolidated.safetensors":                  "pytorch_model.bin",
		"pytorch_model.bin.index.json training_args.bin":                                           "pytorch_model.bin.index.json sub/1.bin",
	} {
		got, err := Files(strings.Fields(available), func(name string) (string, error) { return filepath.Join(dir, name), nil })
		if err != nil || !slices.Equal(got, strings.Fields(want)) {
			t.Errorf("of %s: got %q, %v, want %s", available, got, err, want)
		}
	}
}

func TestFilesPassesOnAFailedDownload(t *testing.T) {
	failure := errors.New("no network")
	if _, err := Files([]string{torchName + indexSuffix}, func(string) (string, error) { return "", failure }); !errors.Is(err, failure) {
		t.Fatal(err)
	}
}

func TestOpenRefusesABrokenIndex(t *testing.T) {
	const name = safetensorsName + indexSuffix
	for index, cause := range map[string]string{
		`{"weight_map": {"a": "2.safetensors"}}`:           `shard "2.safetensors" is missing`,
		`{"weight_map": {"a": "../1.safetensors"}}`:        "not a file inside",
		`{"weight_map": {"a": "sub/../../1.safetensors"}}`: "not a file inside",
		`{"weight_map": {"a": "link/../1.safetensors"}}`:   "not a file inside",
		`{"weight_map": {"a": "/1.safetensors"}}`:          "not a file inside",
		`{"weight_map": {"a": "sub/1\n.safetensors"}}`:     "not a file inside",
		`{"weight_map": {"a": ""}}`:                        "not a file inside",
		`{"weight_map": {"a": 1}}`:                         "weight_map",
		`{"metadata": {}}`:                                 "weight_map is missing",
		"{\n\"weight_map\": {":                             "line 2",
	} {
		wantRefusal(t, folderWith(t, map[string][]byte{name: []byte(index)}), name, cause)
	}
}

func TestTheIndexSettlesATensorInTwoShards(t *testing.T) {
	shard := func(value byte) []byte { return encode(t, Tensor{Name: "w", DType: U8, Data: []byte{value}}) }
	folder := func(weightMap string) string {
		return folderWith(t, map[string][]byte{
			"1.safetensors": shard(1), "2.safetensors": shard(2),
			safetensorsName + indexSuffix: []byte(`{"weight_map": {` + weightMap + `}}`),
		})
	}
	for want, weightMap := range map[byte]string{
		1: `"w": "1.safetensors", "x": "2.safetensors"`,
		2: `"w": "./2.safetensors", "x": "1.safetensors"`,
	} {
		if w, _ := mustOpen(t, folder(weightMap)).Tensor("w"); w.Data[0] != want {
			t.Errorf("took shard %d, want %d", w.Data[0], want)
		}
	}
	wantRefusal(t, folder(`"x": "1.safetensors", "y": "2.safetensors"`), "2.safetensors", `tensor "w" is also in`)
}
