/* The PCI addresses that a program sees. */
#include "wire/pci.h"

#include <dirent.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

/* No machine has devices in the domains from here on. */
enum { EMPTY = 0x7000 };

static void each_server_gets_domains_of_its_own(void **state)
{
    (void)state;
    struct pci_address addresses[] = {{EMPTY, 0x18, 0},     {EMPTY + 1, 0x18, 0}, {EMPTY, 0x2a, 0},
                                      {EMPTY + 1, 0x2a, 0}, {EMPTY + 9, 0x18, 0}, {EMPTY, 0x18, 0}};
    assert_int_equal(pci_shift_server(addresses, 0, 2), 0);
    assert_int_equal(pci_shift_server(addresses, 2, 2), 2);
    assert_int_equal(pci_shift_server(addresses, 4, 1), 0);
    assert_int_equal(pci_shift_server(addresses, 5, 1), 4);
    assert_int_equal(addresses[3].domain, EMPTY + 3);
    assert_int_equal(addresses[3].bus, 0x2a);
}

static void an_address_is_not_that_of_the_machines_host_bridge(void **state)
{
    (void)state;
    DIR *bridge = opendir("/sys/bus/pci/devices/0000:00:00.0");
    if (!bridge)
        skip();
    else
        closedir(bridge);
    struct pci_address address = {0, 0, 0};
    uint32_t shift = pci_shift_server(&address, 0, 1);
    assert_true(shift > 0 && address.domain == shift);
}

static void text_goes_back_to_the_servers_domain(void **state)
{
    (void)state;
    char text[16];
    assert_true(pci_text_for_server("00000011:3B:00.0", 2, text, sizeof text));
    assert_string_equal(text, "000f:3B:00.0");
    assert_true(pci_text_for_server("3b:00.0", 0, text, sizeof text));
    assert_string_equal(text, "3b:00.0");
    assert_true(pci_text_for_server("nonsense", 1, text, sizeof text));
    assert_string_equal(text, "nonsense");
    const char *const elsewhere[] = {"3b:00.0", "0000:3b:00.0", "x1:3b:00", "-1:3b:00", "1:3b:00.000000000000"};
    for (size_t i = 0; i < sizeof elsewhere / sizeof *elsewhere; i++)
        assert_false(pci_text_for_server(elsewhere[i], 1, text, sizeof text));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_server_gets_domains_of_its_own),
        cmocka_unit_test(an_address_is_not_that_of_the_machines_host_bridge),
        cmocka_unit_test(text_goes_back_to_the_servers_domain),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
