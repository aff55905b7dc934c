package launch

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// travelling matches the variables that ranks on other hosts get from the launcher: those that
// find programs, and the settings of cleave and of the libraries that ranks commonly use.
var travelling = regexp.MustCompile(`^((PATH|LD_LIBRARY_PATH|VIRTUAL_ENV|CONDA_PREFIX)=|PYTHON|` +
	`(CLEAVE|HF|TRANSFORMERS|CCL|FI|I_MPI|OMP|KMP|MKL|TORCH|GLOO|NCCL|UCX|MV2|MLFLOW)_)`)

var assignment = regexp.MustCompile(`^(?:export\s+)?([A-Za-z_]\w*)=(.*)$`)

func travellingEnv() []string {
	return slices.DeleteFunc(os.Environ(), func(entry string) bool { return !travelling.MatchString(entry) })
}

// ReadEnvFiles returns the NAME=VALUE lines of DeepSpeed's environment files: $DS_ENV_FILE if that
// is set, or else .deepspeed_env in the home directory and then in the working directory.
func ReadEnvFiles() ([]string, error) {
	if path := os.Getenv("DS_ENV_FILE"); path != "" {
		return readEnvFile(path)
	}
	home, _ := os.UserHomeDir()
	var env []string
	for _, dir := range []string{home, "."} {
		path := filepath.Join(dir, ".deepspeed_env")
		// A user who was switched with su or setpriv may not be able to look into $HOME.
		if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
			continue
		}
		entries, err := readEnvFile(path)
		if err != nil {
			return nil, err
		}
		env = append(env, entries...)
	}
	return env, nil
}

func readEnvFile(path string) ([]string, error) {
	lines, err := readLines(path)
	if err != nil {
		return nil, err
	}
	var env []string
	for i, line := range lines {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		match := assignment.FindStringSubmatch(line)
		if match == nil {
			return nil, fmt.Errorf("%s, line %d: want NAME=VALUE", path, i+1)
		}
		value := match[2]
		if n := len(value); n >= 2 && value[0] == value[n-1] && strings.Contains(`"'`, value[:1]) {
			value = value[1 : n-1]
		}
		env = append(env, match[1]+"="+value)
	}
	return env, nil
}

func variable(name string, value int) string { return name + "=" + strconv.Itoa(value) }

// overlay returns base with the entries of top in place of any of the same name.
func overlay(base, top []string) []string {
	for _, entry := range top {
		name, _, _ := strings.Cut(entry, "=")
		base = slices.DeleteFunc(base, func(old string) bool { return strings.HasPrefix(old, name+"=") })
	}
	return append(base, top...)
}
