package codec

import "testing"

func TestNamesMayBeAnyBytesButUnknownFieldsAreRefused(t *testing.T) {
	type older struct{ Name string }
	type newer struct {
		Name  string
		Added int `cbor:",omitempty"`
	}
	var got older
	if err := Unmarshal(Marshal(newer{Name: "\xff\x00"}), &got); err != nil || got.Name != "\xff\x00" {
		t.Errorf("got %q, %v", got.Name, err)
	}
	if Unmarshal(Marshal(newer{Added: 1}), &got) == nil {
		t.Error("an unknown field is dropped")
	}
}
