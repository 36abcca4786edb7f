package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/mattn/go-isatty"
	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/tiercache/tiercache/internal/fleet"
)

// maxLines bounds memory, since all the input is checked before any of it is used.
const maxLines = 1_000_000

// normalizer turns a key or tag as it was typed into its text.
type normalizer func(typed string) (string, error)

// spellingNote is for the output of a command that took keys. Only the application can run Normalize.
func spellingNote(spec fleet.Spec) string {
	if !spec.Normalized {
		return ""
	}
	return "the cache has Normalize, which this command cannot run: a key must be given in its normal spelling"
}

// items returns the keys or tags in the arguments, or on standard input if there are none or only "-".
func (a *app) items(ctx context.Context, args []string, normalize normalizer) (texts []string, err error) {
	if len(args) == 0 || slices.Equal(args, []string{"-"}) {
		texts, err = a.readInput(ctx, normalize)
	} else {
		texts = make([]string, len(args))
		for i := 0; i < len(args) && err == nil; i++ {
			texts[i], err = normalize(args[i])
		}
	}
	if err != nil {
		return nil, misuse("%v; nothing was deleted", err)
	}
	return texts, nil
}

// readInput gives up on a signal, which does not interrupt a read.
func (a *app) readInput(ctx context.Context, normalize normalizer) ([]string, error) {
	var texts []string
	done := make(chan error, 1)
	go func() {
		var err error
		texts, err = readLines(a.stdin, normalize)
		done <- err
	}()
	select {
	case err := <-done:
		return texts, err
	case <-ctx.Done():
		return nil, errors.New("interrupted")
	}
}

func readLines(input io.Reader, normalize normalizer) ([]string, error) {
	var texts []string
	lines, number := bufio.NewScanner(transform.NewReader(input, encoding.BOMOverride(transform.Nop))), 1
	for ; lines.Scan(); number++ {
		if number > maxLines {
			return nil, fmt.Errorf("standard input has more than %d lines: split it", maxLines)
		}
		if strings.TrimSpace(lines.Text()) == "" {
			continue
		}
		text, err := readLine(lines.Text(), normalize)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", number, err)
		}
		texts = append(texts, text)
	}
	if err := lines.Err(); err != nil {
		return nil, fmt.Errorf("line %d: %w: give one key or tag a line", number, err)
	}
	return texts, nil
}

// readLine refuses a line that may not mean what it says. Any text can be a string key or a tag, so
// a wrong guess would report success and leave the intended entry in place.
func readLine(line string, normalize normalizer) (string, error) {
	bare := strings.TrimSpace(line)
	doubt := ""
	switch {
	case !utf8.ValidString(bare), strings.ContainsAny(bare, "\x00\ufeff"):
		doubt = "is not plain UTF-8: save the input as UTF-8"
	case strings.ContainsFunc(bare, unicode.IsControl):
		doubt = "holds a tab or another control character: give one a line, and end lines with LF or CRLF"
	case len(bare) > 1 && strings.ContainsAny(bare[:1], `"'`) && bare[0] == bare[len(bare)-1]:
		doubt = "is in quotes: remove them"
	default:
		text, err := normalize(bare)
		if err != nil || bare == line {
			return text, err
		}
		if padded, err := normalize(line); err != nil || padded == text {
			return text, nil
		}
		doubt = "has spaces around it: remove them"
	}
	return "", fmt.Errorf("%.80q %s, or pass it as an argument if it is meant so", line, doubt)
}

func isTerminal(input io.Reader) bool {
	file, ok := input.(*os.File)
	return ok && isatty.IsTerminal(file.Fd())
}
