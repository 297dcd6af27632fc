package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// shown quotes text that could move a terminal's cursor, break a line or be mistaken for other text.
func shown(text string) string {
	if !utf8.ValidString(text) || strings.HasPrefix(text, `"`) || strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}

var stdoutIsTerminal = isTerminal(os.Stdout)

// shownOnTerminal quotes text only if standard output is a terminal, as ls does.
func shownOnTerminal(text string) string {
	if stdoutIsTerminal {
		return shown(text)
	}
	return text
}

// printError prints an error to standard error, and escapes every unprintable character but the newline.
func printError(err error) {
	for line := range strings.SplitSeq(strings.ToValidUTF8(err.Error(), "\uFFFD"), "\n") {
		fmt.Fprintln(os.Stderr, "tlogfs:", escapeUnprintable(line))
	}
}

// escapeUnprintable replaces each unprintable character with \uXXXX. JSON text keeps its meaning under this
// escaping.
func escapeUnprintable(text string) string {
	var out []byte
	for _, r := range text {
		if strconv.IsPrint(r) {
			out = utf8.AppendRune(out, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	return string(out)
}

// printJSON prints one value on one line.
func printJSON(value any) error {
	encoded, err := json.Marshal(value)
	if err == nil {
		_, err = fmt.Println(escapeUnprintable(string(encoded)))
	}
	return err
}

// jsonPath keeps a path intact in JSON, which can hold only UTF-8.
type jsonPath struct {
	Path   string `json:"path"`
	Base64 []byte `json:"path-base64,omitempty"`
}

func newJSONPath(path string) jsonPath { return jsonPath{path, unlessUTF8(path)} }

func unlessUTF8(text string) []byte {
	if utf8.ValidString(text) {
		return nil
	}
	return []byte(text)
}

// table prints aligned columns, once it is flushed.
type table struct{ *tabwriter.Writer }

func newTable(header ...any) table {
	t := table{tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)}
	if len(header) > 0 {
		t.row(header...)
	}
	return t
}

func (t table) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = shown(fmt.Sprint(cell))
	}
	fmt.Fprintln(t, strings.TrimRight(strings.Join(texts, "\t"), "\t"))
}

// progress is a bar on standard error, if that is a terminal.
type progress struct {
	description string
	bytes       bool
	bar         *progressbar.ProgressBar
}

func (p *progress) set(done, total uint64) {
	if p.bar == nil && total > 0 && isTerminal(os.Stderr) {
		p.bar = progressbar.NewOptions64(int64(total),
			progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetDescription(p.description), progressbar.OptionShowCount(),
			progressbar.OptionShowBytes(p.bytes), progressbar.OptionUseIECUnits(true), progressbar.OptionSetWidth(20),
			progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())
	}
	if p.bar != nil {
		if p.bar.GetMax64() != int64(total) {
			p.bar.ChangeMax64(int64(total))
		}
		_ = p.bar.Set64(int64(min(done, total))) // a failure to draw the bar must not fail the command
	}
}

func (p *progress) clear() {
	if p.bar != nil {
		_ = p.bar.Clear()
	}
}
