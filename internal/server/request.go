package server

import (
	"encoding/json"
	"math"
	"slices"

	"github.com/cleave/cleave"
)

const (
	maxChoices     = 128
	maxTopLogprobs = 20
	maxStops       = 16
	maxStopBytes   = 256
)

// A request is what each route makes of its body.
type request struct {
	prompts  []cleave.Prompt
	decoding cleave.Decoding
	// n is the number of choices for each prompt.
	n                                       int
	stream, streamUsage, logprobs, tokenIDs bool
}

// ignored parameters cannot change the answer. A server has one model, so any name reaches it.
var ignored = []string{
	"model", "user", "metadata", "store", "service_tier", "safety_identifier", "prompt_cache_key", "prompt_cache_retention",
}

// unimplemented parameters are taken at the values that change nothing. A chat has read those for tools before.
var unimplemented = []struct {
	name    string
	neutral []string
}{
	{"best_of", []string{"1"}},
	{"suffix", []string{`""`}},
	{"tools", []string{"[]"}},
	{"functions", []string{"[]"}},
	{"tool_choice", []string{`"none"`, `"auto"`}},
	{"function_call", []string{`"none"`, `"auto"`}},
	{"parallel_tool_calls", []string{"true", "false"}},
	{"modalities", []string{`["text"]`}},
}

// readRequest reads the shared parameters over the given defaults.
func readRequest(f *fields, defaults cleave.Decoding) *request {
	r := &request{decoding: defaults, n: 1}
	f.ignore(ignored...)
	for _, parameter := range unimplemented {
		f.allowOnly(parameter.name, parameter.neutral...)
	}
	readNumber(f, "n", &r.n, 1, maxChoices)
	f.readBool("return_token_ids", &r.tokenIDs)
	f.readBool("stream", &r.stream)
	f.within("stream_options", f.take("stream_options"), func(options *fields) {
		options.readBool("include_usage", &r.streamUsage)
		options.take("include_obfuscation")
	})
	readFormat(f, "response_format", "json_schema", &r.decoding)
	readLength(f, "stop", &r.decoding)
	readSampling(f, &r.decoding)
	readPenalties(f, &r.decoding)
	return r
}

func readLength(f *fields, stopName string, d *cleave.Decoding) {
	readNumber(f, "min_tokens", &d.MinNewTokens, 0, math.MaxInt32)
	f.readBool("ignore_eos", &d.IgnoreEOS)
	var stop oneOrMany[string]
	if f.read(stopName, &stop, "a string or a list of strings") {
		d.Stop = slices.DeleteFunc(stop, func(s string) bool { return s == "" })
		tooLong := slices.ContainsFunc(d.Stop, func(s string) bool { return len(s) > maxStopBytes })
		if len(d.Stop) > maxStops || tooLong { // the engine's one thread looks for them after every token
			f.fail(invalid(stopName, "want at most %d strings of at most %d bytes", maxStops, maxStopBytes))
		}
	}
}

// readSampling turns sampling on if the request has any of its settings.
func readSampling(f *fields, d *cleave.Decoding) {
	if readNumber(f, "temperature", &d.Temperature, 0, 2) {
		d.DoSample = true
	}
	if readNumber(f, "top_p", &d.TopP, 0, 1) {
		d.DoSample, d.TopP = true, max(d.TopP, math.SmallestNonzeroFloat64) // 0 keeps the best token alone
	}
	if readNumber(f, "top_k", &d.TopK, -1, math.MaxInt32) {
		d.DoSample, d.TopK = true, max(d.TopK, 0)
	}
	if readNumber(f, "min_p", &d.MinP, 0, 1) {
		d.DoSample = true
	}
	if value := f.take("seed"); value != nil {
		var negative int64
		if d.Seed = new(uint64); json.Unmarshal(value, d.Seed) != nil {
			f.require(json.Unmarshal(value, &negative) == nil, "seed", "a whole number of 64 bits")
			*d.Seed = uint64(negative)
		}
	}
}

func readPenalties(f *fields, d *cleave.Decoding) {
	readNumber(f, "repetition_penalty", &d.RepetitionPenalty, 0.001, 1000)
	readNumber(f, "presence_penalty", &d.PresencePenalty, -2, 2)
	readNumber(f, "frequency_penalty", &d.FrequencyPenalty, -2, 2)
	const want = "an object from token ids to numbers from -100 to 100"
	f.read("logit_bias", &d.LogitBias, want)
	for _, bias := range d.LogitBias {
		f.require(math.Abs(bias) <= 100, "logit_bias", want)
	}
}
