package kerberos

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// maxIncludeDepth stops a file that includes itself.
const maxIncludeDepth = 16

// profile is the relations of krb5.conf in the order in which MIT Kerberos reads them. The library's own
// parser ignores includes, lets a later section replace an earlier one, and fails on settings that it never uses.
type profile []relation

// relation is a line "tag = value".
type relation struct {
	section string
	// group is the subsection, such as a realm's name, or empty. The names of nested ones are joined with slashes.
	group      string
	tag, value string
}

// libDefault returns the first value of a tag in [libdefaults], which is the one that counts.
func (p profile) libDefault(tag string) string {
	for _, r := range p {
		if r.section == "libdefaults" && r.group == "" && r.tag == tag {
			return r.value
		}
	}
	return ""
}

// readProfile reads the files and directories in a list that is separated by colons. One of them must exist.
func readProfile(list string) (p profile, err error) {
	found := false
	for _, name := range filepath.SplitList(list) {
		info, err := os.Stat(name)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			continue
		case err == nil && info.IsDir():
			err = p.addDir(name, 0)
		default:
			err = p.addFile(name, 0)
		}
		if err != nil {
			return nil, err
		}
		found = true
	}
	if !found {
		return nil, fmt.Errorf("there is no %s; set KRB5_CONFIG", list)
	}
	return p, nil
}

// includedNames leaves out what editors and package managers put beside the files.
var includedNames = regexp.MustCompile(`^([\w-]+|[^.].*\.conf)$`)

func (p *profile) addDir(dir string, depth int) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if err == nil && !entry.IsDir() && includedNames.MatchString(entry.Name()) {
			err = p.addFile(filepath.Join(dir, entry.Name()), depth)
		}
	}
	return err
}

var (
	directives = regexp.MustCompile(`^(include|includedir)\s+(.*\S)`)
	// MIT Kerberos has no comments after a value, but files have them on settings where they do no harm.
	comments = regexp.MustCompile(`(^|\s)[#;].*`)
)

func (p *profile) addFile(name string, depth int) error {
	if depth > maxIncludeDepth {
		return fmt.Errorf("%s includes itself", name)
	}
	text, err := os.ReadFile(name)
	if err != nil {
		return err
	}
	var at position
	for i, line := range strings.Split(string(text), "\n") {
		switch directive := directives.FindStringSubmatch(line); {
		case directive == nil:
			if !p.addLine(&at, strings.TrimSpace(comments.ReplaceAllString(line, ""))) {
				return fmt.Errorf("line %d of %s is neither a section nor tag = value", i+1, name)
			}
		case directive[1] == "include":
			err = p.addFile(directive[2], depth+1)
		default:
			err = p.addDir(directive[2], depth+1)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// position is the section and the subsections that a line of a file is in.
type position struct {
	section string
	groups  []string
	// lastTag names a subsection whose brace is on a line of its own.
	lastTag string
}

// addLine reports whether the line is valid.
func (p *profile) addLine(at *position, line string) bool {
	tag, value, isRelation := strings.Cut(line, "=")
	tag = strings.Trim(tag, " \t*")
	value = strings.TrimSpace(value)
	switch {
	case strings.HasPrefix(line, "["):
		section, _, closed := strings.Cut(line[1:], "]")
		*at = position{section: section}
		return closed
	case line == "", at.section == "":
	case line == "{":
		at.groups = append(at.groups, at.lastTag)
	case strings.HasPrefix(line, "}") && len(at.groups) > 0:
		at.groups = at.groups[:len(at.groups)-1]
	case !isRelation:
		return false
	case value == "{":
		at.groups = append(at.groups, tag)
	case value == "":
		at.lastTag = tag
	default:
		*p = append(*p, relation{at.section, strings.Join(at.groups, "/"), tag, strings.Trim(value, `"*`)})
	}
	return true
}
