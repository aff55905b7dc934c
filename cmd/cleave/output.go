package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
)

func addJSONFlag(command *cobra.Command) *bool {
	return command.Flags().Bool("json", false, "print JSON")
}

// printJSON prints v as one line.
func printJSON(print func(string), v any) error {
	var line strings.Builder
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(v); err != nil {
		return err
	}
	print(line.String())
	return nil
}

func joinIDs(ids []int) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(ids), "[]"), " ", ",")
}

const warningPrefix = "cleave: warning: "

func warnf(format string, args ...any) { fmt.Fprintf(os.Stderr, warningPrefix+format+"\n", args...) }
