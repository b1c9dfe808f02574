#include "worker/network/message.h"

#include <errno.h>
#include <sys/param.h>

int message_ask(struct lane *lane, struct network_header room)
{
    return lane_send_bytes(lane, &room, sizeof room);
}

int message_await_ask(struct lane *lane, struct network_header *room)
{
    return lane_receive_all(lane, room, sizeof *room);
}

int message_send(struct lane *lane, struct network_header room, struct span bytes)
{
    if (bytes.size > room.size)
        return -EMSGSIZE;
    struct network_header header = {room.number, bytes.size};
    const struct iovec parts[] = {{&header, sizeof header}, {(void *)bytes.start, bytes.size}};
    return lane_send(lane, parts, bytes.size ? 2 : 1);
}

/* TLS decrypts in no set order, and before it has checked a record. The kernel takes a unit as soon as it sees the
 * stamp at its end. So the words are stored only once they have been checked, whole and in order. */
__attribute__((no_sanitize("thread"))) static int receive_stamped(struct lane *lane, uint64_t *to, size_t size)
{
    uint64_t words[2048];
    int error = size % sizeof *words ? -EPROTO : 0;
    for (size_t piece; !error && size; size -= piece) {
        error = lane_receive_all(lane, words, piece = MIN(size, sizeof words));
        for (size_t i = 0; !error && i < piece / sizeof *words; i++)
            __atomic_store_n(to++, words[i], __ATOMIC_RELEASE);
    }
    return error;
}

int message_receive(struct lane *lane, uint32_t number, struct span room, bool is_stamped, uint32_t *size)
{
    struct network_header header;
    int error = lane_receive_all(lane, &header, sizeof header);
    if (error || header.number != number || header.size > room.size)
        return error ? error : -EPROTO;
    *size = header.size;
    if (!header.size)
        return 0;
    return is_stamped ? receive_stamped(lane, (uint64_t *)room.start, header.size)
                      : lane_receive_all(lane, (void *)room.start, header.size);
}
