package cleave

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cleave/cleave/internal/files/jsonfile"
)

// defaults are a model's generation settings.
type defaults struct {
	path                         string
	decoding                     Decoding
	bos                          *int
	eos, suppress, suppressFirst []int
	renormalize                  bool
	minLength                    int
	// unsupported are the errors of settings that we do not implement, for any decoding and for sampling.
	unsupported, unsupportedInSampling error
}

// Defaults returns the settings of the model's generation_config.json over those of transformers.
func (m *Model) Defaults() Decoding {
	d := m.defaults.decoding
	d.Stop = slices.Clone(d.Stop)
	return d
}

// refusal is the file's share of the blame for settings that cannot be used. A bad value that a
// request overrides does no harm.
func (d *defaults) refusal(decoding Decoding) error {
	if err := decoding.check(); err != nil && fmt.Sprint(d.decoding.check()) == err.Error() {
		return fmt.Errorf("%s: %s", d.path, strings.TrimPrefix(err.Error(), ErrInvalidOption.Error()+": "))
	}
	if decoding.samples() {
		return cmp.Or(d.unsupported, d.unsupportedInSampling)
	}
	return d.unsupported
}

// oneOrMany is a JSON value or a list of them.
type oneOrMany[T any] []T

func (list *oneOrMany[T]) UnmarshalJSON(data []byte) error {
	if data[0] != '[' && string(data) != "null" {
		data = slices.Concat([]byte("["), data, []byte("]"))
	}
	return json.Unmarshal(data, (*[]T)(list))
}

// These change the result unless they have the value given here, or none.
var (
	unimplemented = map[string]string{
		"bad_words_ids": "[]", "constraints": "[]", "diversity_penalty": "0", "dola_layers": "[]", "encoder_no_repeat_ngram_size": "0",
		"encoder_repetition_penalty": "1", "exponential_decay_length_penalty": "[]", "force_words_ids": "[]",
		"forced_bos_token_id": "[]", "forced_eos_token_id": "[]", "guidance_scale": "1", "num_beam_groups": "1",
		"penalty_alpha": "0", "sequence_bias": "[]", "token_healing": "false", "watermarking_config": "[]",
	}
	unimplementedInSampling = map[string]string{"epsilon_cutoff": "0", "eta_cutoff": "0", "top_h": "1", "typical_p": "1"}
)

func refuseAny(path string, values map[string]any, neutral map[string]string) error {
	for _, key := range slices.Sorted(maps.Keys(neutral)) {
		if value := values[key]; value != nil && fmt.Sprint(value) != neutral[key] {
			return fmt.Errorf("%s: %s: %w", path, key, ErrUnsupported)
		}
	}
	return nil
}

// readDefaults reads generation_config.json or, as transformers does without one, config.json.
func (r *repository) readDefaults(ctx context.Context) (defaults, error) {
	path, err := r.fetchOne(ctx, "generation_config.json")
	if err != nil {
		return defaults{}, err
	}
	path = cmp.Or(path, filepath.Join(r.Dir(), "config.json"))
	file := struct {
		MaxNewTokens      int               `json:"max_new_tokens"`
		MaxLength         int               `json:"max_length"`
		MinNewTokens      int               `json:"min_new_tokens"`
		MinLength         int               `json:"min_length"`
		Stop              oneOrMany[string] `json:"stop_strings"`
		DoSample          bool              `json:"do_sample"`
		Temperature       float64           `json:"temperature"`
		TopK              int               `json:"top_k"`
		TopP              float64           `json:"top_p"`
		MinP              float64           `json:"min_p"`
		RepetitionPenalty float64           `json:"repetition_penalty"`
		NoRepeatNGramSize int               `json:"no_repeat_ngram_size"`
		NumBeams          int               `json:"num_beams"`
		LengthPenalty     float64           `json:"length_penalty"`
		EarlyStopping     any               `json:"early_stopping"`
		BOS               *int              `json:"bos_token_id"`
		EOS               oneOrMany[int]    `json:"eos_token_id"`
		Suppress          []int             `json:"suppress_tokens"`
		Renormalize       bool              `json:"renormalize_logits"`
		SuppressFirst     []int             `json:"begin_suppress_tokens"`
	}{Temperature: 1, TopK: 50, TopP: 1, RepetitionPenalty: 1, NumBeams: 1, LengthPenalty: 1}
	var values map[string]any
	if err := jsonfile.Read(path, &values); err != nil {
		return defaults{}, err
	}
	for key, value := range values {
		if list, ok := value.([]any); ok { // a null would be decoded as token 0
			values[key] = slices.DeleteFunc(list, func(item any) bool { return item == nil })
		}
	}
	for _, key := range []string{"max_length", "max_new_tokens"} {
		if length, ok := values[key].(float64); ok { // Infinity or 1e30 stands for no limit
			values[key] = min(length, math.MaxInt32)
		}
	}
	// Encoding the values again turns Python's 50.0 into an integer.
	data, err := json.Marshal(values)
	if err = cmp.Or(err, jsonfile.Unmarshal(data, &file)); err != nil {
		return defaults{}, fmt.Errorf("%s: %w", path, err)
	}
	d := defaults{
		path: path,
		decoding: Decoding{
			MaxNewTokens: file.MaxNewTokens, MaxLength: file.MaxLength, MinNewTokens: file.MinNewTokens, Stop: file.Stop,
			DoSample: file.DoSample, Temperature: file.Temperature, TopK: max(file.TopK, 0), TopP: file.TopP, MinP: file.MinP,
			RepetitionPenalty: file.RepetitionPenalty, NoRepeatNGramSize: file.NoRepeatNGramSize,
			NumBeams: file.NumBeams, LengthPenalty: file.LengthPenalty,
		},
		bos: file.BOS, eos: file.EOS, suppress: file.Suppress, suppressFirst: file.SuppressFirst, minLength: file.MinLength, renormalize: file.Renormalize,
		unsupported: refuseAny(path, values, unimplemented), unsupportedInSampling: refuseAny(path, values, unimplementedInSampling),
	}
	if file.EarlyStopping != nil {
		d.decoding.EarlyStopping = strings.ToLower(fmt.Sprint(file.EarlyStopping))
	}
	return d, nil
}
