package depot

import (
	"strings"
	"testing"
)

func check(t *testing.T, failed *failure) {
	if failed != nil {
		t.Fatal(*failed)
	}
}

func Test_endless_backoff(t *testing.T) { check(t, track()) }
func Test_no_wait(t *testing.T)         { check(t, weigh()) }
func Test_retries_403(t *testing.T)     { check(t, signIn()) }
func Test_endless_queue(t *testing.T)   { check(t, dispatch(1, 2, 3)) }
func Test_endless_state(t *testing.T)   { check(t, settle()) }
func Test_new_key(t *testing.T)         { check(t, bill(newKey)) }
func Test_drained(t *testing.T)         { check(t, scan(strings.NewReader(strings.Repeat("x", 500)))) }
func Test_leaks(t *testing.T)           { check(t, fileManifest()) }
func Test_spins(t *testing.T)           { check(t, countShelves()) }
func Test_endless_429(t *testing.T)     { check(t, tariff()) }
func Test_crashes(t *testing.T)         { check(t, book()) }
func Test_sound_deadline(t *testing.T)  { check(t, awaitGate()) }
func Test_sound_once(t *testing.T)      { notify(5) }
func Test_broken(t *testing.T)          { t.Fatal(weigh()) }

func Test_impatient(t *testing.T) {
	t.Parallel()
	check(t, locate())
}

func Test_sound_key(t *testing.T) {
	key := newKey()
	check(t, bill(func() string { return key }))
}

func Test_sound_counted(t *testing.T) {
	attempts := 0
	check(t, listVans(func() { attempts++ }))
	if attempts != 1 {
		t.Fatal(attempts)
	}
}
