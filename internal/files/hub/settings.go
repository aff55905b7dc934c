package hub

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/cleave/cleave/internal/files/textfile"
)

const (
	defaultEndpoint = "https://huggingface.co"
	defaultTimeout  = 10 * time.Second
	// cachedTimeout is how long the Hub gets to name a newer commit when the cache has one already.
	cachedTimeout = 3 * time.Second
	maxTimeout    = 24 * time.Hour
	maxTokenSize  = 64 << 10
)

// The variables below, their older spellings and their defaults are huggingface_hub's.

func homeDir() (string, error) {
	base := cmp.Or(os.Getenv("XDG_CACHE_HOME"), "~/.cache")
	return expandHome(os.ExpandEnv(cmp.Or(os.Getenv("HF_HOME"), filepath.Join(base, "huggingface"))))
}

func cacheDir() (string, error) {
	if dir := cmp.Or(os.Getenv("HF_HUB_CACHE"), os.Getenv("HUGGINGFACE_HUB_CACHE")); dir != "" {
		return expandHome(os.ExpandEnv(dir))
	}
	home, err := homeDir()
	if err != nil {
		return "", fmt.Errorf("no place for the Hub cache, so set HF_HOME: %w", err)
	}
	return filepath.Join(home, "hub"), nil
}

// expandHome makes path absolute, reading a leading ~ as a shell would.
func expandHome(path string) (string, error) {
	if path != "~" && !strings.HasPrefix(path, "~/") {
		return filepath.Abs(path)
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, path[1:]), err
}

func offlineMode() bool {
	return isTrue(cmp.Or(os.Getenv("HF_HUB_OFFLINE"), os.Getenv("TRANSFORMERS_OFFLINE")))
}

func isTrue(value string) bool {
	return slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(strings.TrimSpace(value)))
}

func endpointURL() (*url.URL, error) {
	endpoint, err := url.Parse(strings.TrimRight(cmp.Or(strings.TrimSpace(os.Getenv("HF_ENDPOINT")), defaultEndpoint), "/"))
	if err != nil || endpoint.Host == "" || (endpoint.Scheme != "http" && endpoint.Scheme != "https") {
		return nil, errors.New("HF_ENDPOINT is not an http:// or https:// address")
	}
	return endpoint, nil
}

// accessToken returns "" for anonymous access. Its errors never quote the token.
func accessToken() (string, error) {
	if isTrue(os.Getenv("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
		return "", nil
	}
	source, token := "HF_TOKEN", strings.TrimSpace(cmp.Or(os.Getenv("HF_TOKEN"), os.Getenv("HUGGING_FACE_HUB_TOKEN")))
	if token == "" {
		var err error
		if source, err = tokenPath(); err != nil {
			return "", nil // with no home folder there is no token file
		}
		if _, err := os.Stat(source); errors.Is(err, fs.ErrNotExist) {
			return "", nil
		}
		data, err := textfile.Read(source, maxTokenSize)
		// In an HF_HOME that several users share, the token belongs to one of them.
		if err != nil && !errors.Is(err, fs.ErrPermission) {
			return "", err
		}
		token = strings.TrimSpace(string(data))
	}
	if strings.ContainsFunc(token, unicode.IsControl) {
		return "", fmt.Errorf("%s: a token is one line of text", source)
	}
	return token, nil
}

func tokenPath() (string, error) {
	if path := os.Getenv("HF_TOKEN_PATH"); path != "" {
		return expandHome(os.ExpandEnv(path))
	}
	home, err := homeDir()
	return filepath.Join(home, "token"), err
}

// timeoutFrom reads a variable that holds seconds. It returns 0 if the variable is unset or 0.
func timeoutFrom(variable string) (time.Duration, error) {
	value := cmp.Or(strings.TrimSpace(os.Getenv(variable)), "0")
	seconds, err := strconv.ParseFloat(value, 64)
	if err != nil || !(seconds >= 0) {
		return 0, fmt.Errorf("%s=%q is not a number of seconds", variable, value)
	}
	return time.Duration(min(seconds, maxTimeout.Seconds()) * float64(time.Second)), nil
}
