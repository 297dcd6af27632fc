package meta

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/xhit/go-str2duration/v2"

	"github.com/tlogfs/tlogfs/engine/errcode"
)

// DefaultReplicas is the replicas setting of a log that has not been given one.
const DefaultReplicas = 3

const (
	defaultIdleReader = 10 * time.Minute
	// A shorter time would overtake readers that poll.
	minIdleReader = time.Second
	// Each rotation founds a Raft group and takes one of the cluster's names.
	minRotateEvery = time.Second
)

// Settings say how a log behaves. The zero value is the defaults.
type Settings struct {
	Replicas int `cbor:"1,keyasint,omitempty"`
	// Repair is what builds of cluster version 1 go by. It is kept up for them, and CloseOnFailure decides.
	Repair         bool   `cbor:"2,keyasint,omitempty"`
	Pipelined      bool   `cbor:"3,keyasint,omitempty"`
	Lines          bool   `cbor:"4,keyasint,omitempty"`
	Protect        bool   `cbor:"5,keyasint,omitempty"`
	RetainBytes    Limit  `cbor:"6,keyasint,omitzero"`
	RetainRecords  Limit  `cbor:"7,keyasint,omitzero"`
	RetainAge      Limit  `cbor:"8,keyasint,omitzero"` // nanoseconds
	RetainMaxBytes Limit  `cbor:"9,keyasint,omitzero"`
	ArchiveOnClose string `cbor:"10,keyasint,omitempty"`

	// The rest needs cluster version 2.
	CloseOnFailure bool          `cbor:"11,keyasint,omitempty"`
	IdleReader     time.Duration `cbor:"12,keyasint,omitempty"`
	// ProtectFor is how old a record must be before anything may remove it.
	ProtectFor   time.Duration `cbor:"13,keyasint,omitempty"`
	RotateEvery  time.Duration `cbor:"14,keyasint,omitempty"`
	RotateBytes  SparseLimit   `cbor:"15,keyasint,omitempty"`
	ArchiveAfter SparseLimit   `cbor:"16,keyasint,omitempty"` // nanoseconds
	ExpireAfter  SparseLimit   `cbor:"17,keyasint,omitempty"` // nanoseconds
}

// Limit is a number that may be unset, which is not the same as 0.
type Limit struct {
	_     struct{} `cbor:",toarray"`
	Set   bool
	Value uint64
}

// SparseLimit is a Limit that is left out of the encoding while it is unset, as a field must be that older builds do not know.
// A plain Limit is an array, which the encoder never leaves out.
type SparseLimit struct {
	_     struct{} // as in Limit, so that one converts to the other
	Set   bool     `cbor:"1,keyasint,omitempty"`
	Value uint64   `cbor:"2,keyasint,omitempty"`
}

// ReplicaCount is how many replicas the log should have.
func (s *Settings) ReplicaCount() int { return cmp.Or(s.Replicas, DefaultReplicas) }

// IdleReaderTime is how long a reader that is behind may go without reading, and still hold records back.
func (s *Settings) IdleReaderTime() time.Duration {
	return cmp.Or(s.IdleReader, defaultIdleReader)
}

// Retains reports whether any retention setting is in force.
func (s *Settings) Retains() bool {
	return !s.Protect && (s.RetainBytes.Set || s.RetainRecords.Set || s.RetainAge.Set || s.RetainMaxBytes.Set)
}

// Rotates reports whether any rotation setting is in force.
func (s *Settings) Rotates() bool { return s.RotateEvery != 0 || s.RotateBytes.Set }

// setting converts one field to and from text. To set "" restores the default, and "" from get means unset.
type setting struct {
	get func(*Settings) string
	set func(*Settings, string) error
}

var settings = map[string]setting{
	"on-failure":       choice("repair", "close", func(s *Settings) *bool { return &s.CloseOnFailure }),
	"ack":              choice("durable", "pipelined", func(s *Settings) *bool { return &s.Pipelined }),
	"framing":          choice("write", "lines", func(s *Settings) *bool { return &s.Lines }),
	"protect":          {formatProtect, setProtect},
	"rotate.every":     duration(minRotateEvery, func(s *Settings) *time.Duration { return &s.RotateEvery }),
	"rotate.bytes":     limit(parseCap, formatNumber, func(s *Settings) *Limit { return (*Limit)(&s.RotateBytes) }),
	"archive.after":    limit(parseAge, formatAge, func(s *Settings) *Limit { return (*Limit)(&s.ArchiveAfter) }),
	"expire.after":     limit(parseExpiry, formatAge, func(s *Settings) *Limit { return (*Limit)(&s.ExpireAfter) }),
	"retain.bytes":     limit(ParseSize, formatNumber, func(s *Settings) *Limit { return &s.RetainBytes }),
	"retain.max-bytes": limit(parseCap, formatNumber, func(s *Settings) *Limit { return &s.RetainMaxBytes }),
	"retain.records":   limit(ParseNumber, formatNumber, func(s *Settings) *Limit { return &s.RetainRecords }),
	"retain.age":       limit(parseAge, formatAge, func(s *Settings) *Limit { return &s.RetainAge }),
	"retain.idle-reader": {
		func(s *Settings) string { return formatAge(uint64(s.IdleReaderTime())) },
		duration(minIdleReader, func(s *Settings) *time.Duration { return &s.IdleReader }).set,
	},
	"archive-on-close": {
		func(s *Settings) string { return s.ArchiveOnClose },
		func(s *Settings, value string) error { s.ArchiveOnClose = value; return nil },
	},
	"replicas": {
		func(s *Settings) string { return strconv.Itoa(s.ReplicaCount()) },
		func(s *Settings, value string) error {
			if !slices.Contains([]string{"", "1", "3", "5"}, value) {
				return errcode.Invalid.New("%q is not 1, 3 or 5", value)
			}
			s.Replicas, _ = strconv.Atoi(value)
			return nil
		},
	},
}

func choice(standard, other string, field func(*Settings) *bool) setting {
	return setting{
		func(s *Settings) string { return map[bool]string{false: standard, true: other}[*field(s)] },
		func(s *Settings, value string) error {
			if value != "" && !strings.EqualFold(value, standard) && !strings.EqualFold(value, other) {
				return errcode.Invalid.New("%q is neither %s nor %s", value, standard, other)
			}
			*field(s) = strings.EqualFold(value, other)
			return nil
		},
	}
}

func limit(parse func(string) (uint64, error), format func(uint64) string, field func(*Settings) *Limit) setting {
	return setting{
		func(s *Settings) string {
			if !field(s).Set {
				return ""
			}
			return format(field(s).Value)
		},
		func(s *Settings, value string) error {
			if value == "" {
				*field(s) = Limit{}
				return nil
			}
			number, err := parse(value)
			*field(s) = Limit{Set: true, Value: number}
			return err
		},
	}
}

// duration is a length of time that is 0 while it is unset.
func duration(least time.Duration, field func(*Settings) *time.Duration) setting {
	return setting{
		func(s *Settings) string {
			if *field(s) == 0 {
				return ""
			}
			return formatAge(uint64(*field(s)))
		},
		func(s *Settings, value string) (err error) {
			*field(s) = 0
			if value != "" {
				*field(s), err = parseAtLeast(value, least)
			}
			return err
		},
	}
}

func formatNumber(n uint64) string { return strconv.FormatUint(n, 10) }

func formatAge(nanoseconds uint64) string {
	if nanoseconds%uint64(24*time.Hour) == 0 {
		return formatNumber(nanoseconds/uint64(24*time.Hour)) + "d"
	}
	return str2duration.String(time.Duration(nanoseconds))
}

// parseAge refuses 6M, which is six months to systemd, and as six minutes would delete nearly everything.
func parseAge(text string) (uint64, error) {
	age, err := ParseDuration(text)
	if err == nil && strings.Trim(text, "0123456789. ") == "M" {
		err = errcode.Invalid.New("%q could be minutes or months; write m for minutes, and months in days", text)
	}
	return uint64(age), err
}

func parseAtLeast(text string, least time.Duration) (time.Duration, error) {
	age, err := parseAge(text)
	if err == nil && time.Duration(age) < least {
		err = errcode.Invalid.New("%q is less than %v", text, least)
	}
	return time.Duration(age), err
}

// parseExpiry refuses 0, which means "never" to many programs, and here would delete each log as it closed.
func parseExpiry(text string) (uint64, error) {
	age, err := parseAge(text)
	if err == nil && age == 0 {
		err = errcode.Invalid.New("%q would delete each log as it closes; to keep logs, remove the attribute", text)
	}
	return age, err
}

// parseCap refuses a size so small that it is surely a forgotten unit, as it would delete nearly everything or rotate at every write.
func parseCap(text string) (uint64, error) {
	const smallest = 4096
	size, err := ParseSize(text)
	if err == nil && size < smallest {
		err = errcode.Invalid.New("%q is less than %d bytes", text, smallest)
	}
	return size, err
}

// SettingNames lists the settings in alphabetical order.
func SettingNames() []string { return slices.Sorted(maps.Keys(settings)) }

// IsSetting reports whether there is a setting of this name.
func IsSetting(name string) bool { return settings[name].get != nil }

// Get returns a setting as text, which is empty if it is unset.
func (s *Settings) Get(name string) string { return settings[name].get(s) }

// Set parses a setting's value, or with remove restores its default. version is the cluster version under which it was asked for.
func (s *Settings) Set(name, value string, remove bool, version uint32) error {
	if remove {
		value = ""
	}
	if !IsSetting(name) {
		return errcode.Invalid.New("there is no setting %q", name)
	}
	if value == "" && !remove {
		return errcode.Invalid.New("%s needs a value; remove the attribute to unset it", name)
	}
	changed := *s
	if err := settings[name].set(&changed, value); err != nil {
		return errcode.Invalid.New("%s: %v", name, err)
	}
	if name == "on-failure" {
		changed.Repair = strings.EqualFold(value, "repair")
		changed.CloseOnFailure = changed.CloseOnFailure && version >= 2 // Version 1 stored close as it stored no choice at all.
	}
	if err := changed.checkAgainstProtect(name); err != nil {
		return err
	}
	*s = changed
	return nil
}
