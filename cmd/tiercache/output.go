package main

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
)

// print writes a result as text, or as JSON if that was asked for.
func (a *app) print(result fmt.Stringer) error {
	var text string
	if a.json {
		text = asJSON(result)
	} else {
		text = result.String()
	}
	if _, err := fmt.Fprintln(a.stdout, text); err != nil {
		return failure{exitUnavailable, "cannot write the output: " + err.Error()}
	}
	return nil
}

func asJSON(value any) string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		panic(err) // results hold nothing that JSON cannot
	}
	return printable(strings.TrimSuffix(text.String(), "\n"))
}

// printable escapes whatever could steer a terminal, in a way that leaves compact JSON valid.
func printable(text string) string {
	var b strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			b.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&b, `\u%04x`, unit)
		}
	}
	return b.String()
}

// words joins keys, tags or names with spaces, and quotes those that would not read as one word.
func words(texts ...string) string {
	shown := make([]string, len(texts))
	for i, text := range texts {
		shown[i] = strconv.Quote(text)
		if text != "" && len(shown[i]) == len(text)+2 && !strings.Contains(text, " ") {
			shown[i] = text
		}
	}
	return strings.Join(shown, " ")
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
