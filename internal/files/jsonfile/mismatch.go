package jsonfile

import (
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
	"strings"
)

// embeddedStruct matches the Go names that encoding/json puts among the keys of a field's path.
var embeddedStruct = regexp.MustCompile(`\b[a-z]+[A-Z]\w*\.`)

var valueNames = map[string]string{
	"array": "a list", "bool": "true or false", "number": "a number", "object": "an object", "string": "a string",
}

// explainMismatch says in the file's terms what encoding/json says in Go's.
func explainMismatch(mismatch *json.UnmarshalTypeError) error {
	found, named := valueNames[mismatch.Value]
	if !named {
		found = strings.TrimPrefix(mismatch.Value, "number ")
	}
	var key string
	if mismatch.Field != "" {
		key = embeddedStruct.ReplaceAllString(mismatch.Field, "") + ": "
	}
	return fmt.Errorf("%sfound %.40s, want %s", key, found, typeName(mismatch.Type))
}

func typeName(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Pointer:
		return typeName(t.Elem())
	case reflect.Slice, reflect.Array:
		return valueNames["array"]
	case reflect.Map, reflect.Struct:
		return valueNames["object"]
	case reflect.Float32, reflect.Float64:
		return valueNames["number"]
	case reflect.Bool, reflect.String:
		return valueNames[t.Kind().String()]
	}
	return "a whole number"
}
