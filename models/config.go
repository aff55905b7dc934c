package models

import (
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
)

// A Config reads the keys of a config.json. Each getter returns its fallback for a key that is
// missing or null. It does so for a bad value too, and the first such mistake becomes the error of
// [Build], naming the key.
type Config struct {
	*source
	values map[string]any
	path   string // of a nested object, as in "attn_config."
}

// source is what a Config shares with the objects nested in it.
type source struct {
	tensors []string
	// body and head are where the checkpoint has the language model.
	body, head string
	err        error
}

// Has reports whether key is present and not null.
func (c *Config) Has(key string) bool { return c.values[key] != nil }

// Size returns a positive whole number.
func (c *Config) Size(key string, fallback int) int { return c.whole(key, fallback, 1, math.MaxInt32) }

// Float returns a number within the range of a float32.
func (c *Config) Float(key string, fallback float64) float64 {
	return get(c, key, fallback, "a finite number", func(v float64) bool { return math.Abs(v) <= math.MaxFloat32 })
}

// Bool returns true or false.
func (c *Config) Bool(key string, fallback bool) bool {
	return get(c, key, fallback, "true or false", nil)
}

// String returns a string.
func (c *Config) String(key, fallback string) string { return get(c, key, fallback, "a string", nil) }

// Refuse fails the build with [ErrUnsupported], naming key and its value. The hint may be empty.
func (c *Config) Refuse(key, hint string) {
	if hint != "" {
		hint = " (" + hint + ")"
	}
	c.failf("%s%s = %s is %w%s", c.path, key, describe(c.values[key]), ErrUnsupported, hint)
}

func get[T any](c *Config, key string, fallback T, want string, valid func(T) bool) T {
	if !c.Has(key) {
		return fallback
	}
	value, ok := c.values[key].(T)
	if !ok || valid != nil && !valid(value) {
		c.invalid(key, want)
		return fallback
	}
	return value
}

func (c *Config) whole(key string, fallback, low, high int) int {
	want := fmt.Sprintf("a whole number from %d to %d", low, high)
	return int(get(c, key, float64(fallback), want, func(v float64) bool {
		return v == math.Trunc(v) && v >= float64(low) && v <= float64(high)
	}))
}

func (c *Config) positive(key string, fallback float64) float64 {
	return get(c, key, fallback, "a finite number above 0", isPositive)
}

func isPositive(v float64) bool { return v >= math.SmallestNonzeroFloat32 && v <= math.MaxFloat32 }

// optional returns a number above 0, or 0 for an explicit null.
func (c *Config) optional(key string, fallback float64) float64 {
	if c.isNull(key) {
		return 0
	}
	return c.positive(key, fallback)
}

func (c *Config) nonNegative(key string, fallback float64) float64 {
	return get(c, key, fallback, "a finite number, 0 or more", func(v float64) bool { return v == 0 || isPositive(v) })
}

// list returns the items of a list, or nil if it is missing or holds anything but T.
func list[T any](c *Config, key, want string) []T {
	var items []T
	for _, item := range get[[]any](c, key, nil, want, nil) {
		value, ok := item.(T)
		if !ok {
			c.invalid(key, want)
			return nil
		}
		items = append(items, value)
	}
	return items
}

// choice returns what options has for the name under key, and refuses any other name.
func choice[T any](c *Config, key, fallback string, options map[string]T) T {
	option, known := options[c.String(key, fallback)]
	if !known {
		c.Refuse(key, "")
		return options[fallback]
	}
	return option
}

// object returns a nested object, empty if it is missing.
func (c *Config) object(key string) *Config {
	return &Config{c.source, get(c, key, map[string]any{}, "an object", nil), c.path + key + "."}
}

// preset gives a key a value, unless it has one.
func (c *Config) preset(key string, value any) {
	if !c.Has(key) {
		c.values[key] = value
	}
}

// requireValue refuses any value of a key but the one that is implemented.
func (c *Config) requireValue(key string, value any) {
	if c.Has(key) && !reflect.DeepEqual(c.values[key], value) {
		c.Refuse(key, "only "+describe(value))
	}
}

// spelling returns the first of a key's names that the config has, or else the last.
func (c *Config) spelling(names ...string) string {
	if i := slices.IndexFunc(names, c.Has); i >= 0 {
		return names[i]
	}
	return names[len(names)-1]
}

// isNull tells an explicit null from a missing key, for the keys where null means "off".
func (c *Config) isNull(key string) bool {
	value, present := c.values[key]
	return present && value == nil
}

// isSet reports whether Python takes the value for true.
func (c *Config) isSet(key string) bool {
	switch value := c.values[key].(type) {
	case map[string]any:
		return len(value) > 0
	case []any:
		return len(value) > 0
	default:
		return value != nil && value != false && value != 0.0 && value != ""
	}
}

// stored returns the first tensor of the checkpoint whose name ends in suffix, or "".
func (c *Config) stored(suffix string) string {
	for _, name := range c.tensors {
		if strings.HasSuffix(name, suffix) {
			return name
		}
	}
	return ""
}

func (c *Config) require(keys ...string) {
	for _, key := range keys {
		if !c.Has(key) {
			c.failf("%s%s is missing", c.path, key)
		}
	}
}

func (c *Config) refuseIfSet(keys ...string) {
	for _, key := range keys {
		if c.isSet(key) {
			c.Refuse(key, "")
		}
	}
}

func (c *Config) invalid(key, want string) {
	c.failf("%s%s is %s, want %s", c.path, key, describe(c.values[key]), want)
}

func (c *Config) failf(format string, args ...any) {
	if c.err == nil {
		c.err = fmt.Errorf(format, args...)
	}
}

// describe gives a parsed value as one short line of JSON.
func describe(value any) string {
	const limit = 60
	text, _ := json.Marshal(value) // what was parsed always encodes
	if len(text) > limit {
		return strings.ToValidUTF8(string(text[:limit]), "") + "…"
	}
	return string(text)
}
