// Package export writes a model as a compressed-tensors checkpoint that transformers loads too.
package export

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/files/jsonfile"
	"github.com/cleave/cleave/internal/files/quant"
	"github.com/cleave/cleave/internal/files/source"
	"github.com/cleave/cleave/internal/files/weights"
	"github.com/cleave/cleave/models/graph"
)

// A Job is one checkpoint to write. All its fields but Files and Calibrate are required.
type Job struct {
	// From is the model's folder or GGUF file, and To a folder that is missing or empty.
	From, To string
	// Precision is int8 or int4.
	Precision weights.Precision
	// Files has, by name, the content of each further file.
	Files    map[string][]byte
	Pool     *cpukernels.Pool
	Progress func(done, total int64)
	Warn     func(message string)
	// Calibrate goes with Precision.Calibrated. It reports what share of its preparation is done.
	Calibrate func(model *weights.Model, prepared func(share float64)) (Calibration, error)
}

// Run writes the checkpoint, one matrix at a time. Nothing appears in To unless all of it does.
func (j Job) Run(ctx context.Context) error {
	out, err := newFolder(j.To)
	if err != nil {
		return err
	}
	defer out.close()
	model, err := j.open()
	if err != nil {
		return err
	}
	defer model.Close()
	var config map[string]json.RawMessage
	if err := jsonfile.Unmarshal(model.Config, &config); err != nil {
		return err
	}
	p, err := newPlan(model, j.Precision, string(config["model_type"]) == `"falcon"`)
	if err != nil {
		return err
	}
	err = out.add("model.safetensors", func(w io.Writer) error { return j.writeWeights(ctx, w, model, p) })
	if err = cmp.Or(model.Source.Mappings().Intact(), err); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(j.Files)) {
		if err := out.add(name, func(w io.Writer) error {
			_, err := w.Write(j.Files[name])
			return err
		}); err != nil {
			return err
		}
	}
	// Last, so that the folder is no model until it is whole.
	if err := out.add("config.json", func(w io.Writer) error { return writeConfig(w, config, p) }); err != nil {
		return err
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return out.commit()
}

// onlyStackedExperts are the model types whose experts transformers reads only as stacks of floats.
var onlyStackedExperts = []string{"gpt_oss", "granitemoe", "granitemoeshared", "granitemoehybrid", "gemma4", "gemma4_text"}

// open makes the grid symmetric for a model with experts, whose zero points transformers drops.
func (j *Job) open() (*weights.Model, error) {
	described, err := source.Model.Random(j.From)
	if err != nil {
		return nil, err
	}
	defer described.Close()
	hasExperts := slices.ContainsFunc(described.Describe().Graph.Nodes, func(node *graph.Node) bool { return node.Declare().Router != nil })
	var config struct {
		Type string `json:"model_type"`
	}
	if err := jsonfile.Unmarshal(described.Describe().Config, &config); err != nil {
		return nil, err
	}
	if hasExperts && slices.Contains(onlyStackedExperts, config.Type) {
		j.Warn("only cleave can run the result: transformers reads no quantized experts of " + config.Type + ", and would go on without them")
	} else if hasExperts && !j.Precision.Symmetric {
		j.Precision.Symmetric = true
		j.Warn("quantizing symmetrically, because transformers cannot load experts with zero points")
	}
	model, err := weights.Open(source.Model.Open, j.From, j.Precision)
	if err != nil {
		return nil, err
	}
	extra, err := model.Source.Check()
	if err != nil {
		model.Close()
		return nil, err
	}
	if len(extra) > 0 {
		j.Warn("leaving out tensors that the model does not use: " + strings.Join(extra[:min(len(extra), 8)], ", "))
	}
	return model, nil
}

func writeConfig(w io.Writer, original map[string]json.RawMessage, p *plan) error {
	config := map[string]any{}
	for key, value := range original {
		config[key] = value
	}
	config["quantization_config"], config["tie_word_embeddings"] = p.config, p.tied
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(config)
}

// A plan says how each tensor is stored.
type plan struct {
	weights []source.Weight
	// groups has the stored group size of each tensor that is stored as codes.
	groups map[string]int
	config quant.Compressed
	tied   bool
}

// newPlan keeps to what transformers loads:
//   - A group size has to divide the width, so a smaller one is stored where it does not.
//   - Embeddings, and a head tied to one, have to be floats.
//   - Conv1D and Falcon's layers can only be expanded as they are read, all by one scheme.
func newPlan(model *weights.Model, precision weights.Precision, falcon bool) (*plan, error) {
	list := source.List(model.Graph)
	p := &plan{weights: list, groups: map[string]int{}, config: quant.Compressed{
		Method: "compressed-tensors", Format: "pack-quantized", Status: "compressed", Groups: map[string]quant.Group{}, Ignore: []string{},
		Recipe: &quant.Recipe{DType: precision.DType, GroupSize: precision.GroupSize, Symmetric: precision.Symmetric, Calibrated: precision.Calibrated, Grids: map[string]int{}},
	}}
	conv := slices.ContainsFunc(list, func(w source.Weight) bool { return w.Transposed })
	p.config.Dequantize = conv || falcon
	var layers, values, heads []source.Weight
	for _, w := range list {
		switch kind := w.Module.Kind; {
		case w.Width == 0 || kind == quant.Embedding:
		case model.Role(w.Node) == weights.Sensitive && !p.config.Dequantize:
			values = append(values, w)
		case model.Role(w.Node) == weights.Layer && w.Transposed == conv:
			layers = append(layers, w)
		case kind == quant.Head && !p.config.Dequantize:
			heads = append(heads, w)
		default:
			p.config.Ignore = append(p.config.Ignore, targetOf(model.Graph, w))
		}
	}
	for _, w := range list {
		if w.Copy != "" {
			p.tied, p.config.Ignore = true, append(p.config.Ignore, headNames(strings.TrimSuffix(w.Copy, ".weight"))...)
		}
	}
	for _, prefix := range model.Graph.Skipped { // transformers would look for the codes of a tower that is left out
		p.config.Ignore = append(p.config.Ignore, anyScope+regexp.QuoteMeta(strings.TrimSuffix(prefix, "."))+`(\.|$)`)
	}
	if len(layers) == 0 {
		return nil, fmt.Errorf("the model has no layers to quantize")
	}
	if conv {
		p.config.Format = "int-quantized"
		p.addGroup(model, layers, "Conv1D")
	} else {
		p.addGroup(model, layers, "Linear")
	}
	var valueNames []string
	for _, w := range values {
		valueNames = append(valueNames, targetOf(model.Graph, w))
	}
	if len(values) > 0 {
		p.addGroup(model, values, valueNames...)
	}
	for _, head := range heads {
		p.addGroup(model, []source.Weight{head}, headNames(head.Module.Name)...)
	}
	return p, nil
}

const anyScope = `re:(.*\.)?`

// targetOf names a layer, whatever its prefix where transformers may give it another.
func targetOf(g *graph.Graph, w source.Weight) string {
	if rest, inBody := strings.CutPrefix(w.Module.Name, g.Prefix); inBody && len(g.OtherPrefixes) > 0 {
		return anyScope + regexp.QuoteMeta(rest) + "$"
	}
	return w.Module.Name
}

// headNames adds the name that transformers 5 gives GPT-NeoX's head.
func headNames(stored string) []string { return slices.Compact([]string{stored, "lm_head"}) }

func (p *plan) addGroup(model *weights.Model, members []source.Weight, targets ...string) {
	layout := model.Layout(matrixOf(model, members[0]))
	size := layout.Group
	for _, w := range members {
		for w.Width%size != 0 {
			size /= 2
		}
	}
	for _, w := range members {
		p.groups[w.Tensor] = size
	}
	grid := &quant.Arguments{Bits: bitsOf(layout.Format), Type: "int", Symmetric: &p.config.Recipe.Symmetric, Strategy: "group", GroupSize: size}
	if members[0].Transposed {
		grid.Strategy, grid.GroupSize, grid.Block = "block", 0, []int{size, 1}
	}
	name := fmt.Sprint("group_", len(p.config.Groups))
	p.config.Groups[name], p.config.Recipe.Grids[name] = quant.Group{Targets: targets, Format: p.config.Format, Weights: grid}, layout.Group
}
