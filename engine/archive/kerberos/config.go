package kerberos

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/jcmturner/gokrb5/v8/config"
	"github.com/jcmturner/gokrb5/v8/iana/etypeID"
)

// config returns the settings that the library needs, with MIT's defaults.
func (p profile) config() (*config.Config, error) {
	text := "[libdefaults]\n"
	for _, tag := range []string{"default_realm", "clockskew", "ticket_lifetime", "udp_preference_limit"} {
		if value := p.libDefault(tag); value != "" {
			text += tag + " = " + value + "\n"
		}
	}
	c, err := config.NewFromString(text)
	if err != nil {
		return nil, err
	}
	defaults := &c.LibDefaults
	defaults.DNSLookupKDC = isTrue(cmp.Or(p.libDefault("dns_lookup_kdc"), "true"))
	defaults.Canonicalize = isTrue(p.libDefault("canonicalize"))
	permitted := cmp.Or(p.libDefault("permitted_enctypes"), "DEFAULT")
	defaults.DefaultTktEnctypeIDs = encryptionTypes(cmp.Or(p.libDefault("default_tkt_enctypes"), permitted))
	defaults.DefaultTGSEnctypeIDs = encryptionTypes(cmp.Or(p.libDefault("default_tgs_enctypes"), permitted))
	if len(defaults.DefaultTktEnctypeIDs) == 0 || len(defaults.DefaultTGSEnctypeIDs) == 0 {
		return nil, errors.New("its enctypes have none of AES, DES3 and RC4, which are those that tlogfs supports")
	}
	for _, r := range p {
		switch {
		case r.section == "realms" && r.tag == "kdc" && !strings.Contains(r.group, "/") && !strings.HasPrefix(r.value, "https://"): // The library cannot use a proxy.
			addKDC(c, r.group, r.value)
		case r.section == "domain_realm":
			domain := strings.ToLower(r.tag)
			c.DomainRealm[domain] = cmp.Or(c.DomainRealm[domain], r.value)
		}
	}
	// A host's name also stands for the domain below it, unless that has a line of its own.
	for _, r := range p {
		if domain := "." + strings.ToLower(r.tag); r.section == "domain_realm" && !strings.HasPrefix(r.tag, ".") {
			c.DomainRealm[domain] = cmp.Or(c.DomainRealm[domain], r.value)
		}
	}
	return c, nil
}

func isTrue(value string) bool {
	return slices.Contains([]string{"y", "yes", "true", "t", "1", "on"}, strings.ToLower(value))
}

func addKDC(c *config.Config, realm, address string) {
	if _, _, err := net.SplitHostPort(address); err != nil {
		address = net.JoinHostPort(strings.Trim(address, "[]"), "88")
	}
	i := slices.IndexFunc(c.Realms, func(r config.Realm) bool { return r.Realm == realm })
	if i < 0 {
		i = len(c.Realms)
		c.Realms = append(c.Realms, config.Realm{Realm: realm})
	}
	c.Realms[i].KDC = append(c.Realms[i].KDC, address)
}

var (
	aesTypes = []int32{
		etypeID.AES256_CTS_HMAC_SHA1_96, etypeID.AES128_CTS_HMAC_SHA1_96, etypeID.AES256_CTS_HMAC_SHA384_192, etypeID.AES128_CTS_HMAC_SHA256_128,
	}
	// supportedTypes is in order of preference. Every Java knows the first two.
	supportedTypes = slices.Concat(aesTypes, []int32{etypeID.DES3_CBC_SHA1_KD, etypeID.RC4_HMAC})
	typeFamilies   = map[string][]int32{"default": supportedTypes, "aes": aesTypes, "des3": {etypeID.DES3_CBC_SHA1_KD}, "rc4": {etypeID.RC4_HMAC}}
)

// encryptionTypes returns the supported ones in a list such as "DEFAULT -rc4" or "aes256-cts, aes128-cts".
func encryptionTypes(list string) []int32 {
	allowed := map[int32]bool{}
	for word := range strings.FieldsSeq(strings.ToLower(strings.ReplaceAll(list, ",", " "))) {
		name := strings.TrimLeft(word, "+-")
		allowed[etypeID.ETypesByName[name]] = word[0] != '-'
		for _, id := range typeFamilies[name] {
			allowed[id] = word[0] != '-'
		}
	}
	return slices.DeleteFunc(slices.Clone(supportedTypes), func(id int32) bool { return !allowed[id] })
}

func badConfig(err error) error { return fmt.Errorf("read the Kerberos configuration: %w", err) }
