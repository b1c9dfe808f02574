/* Copies whose other end is the client's memory. */
#include "generated/worker.h"
#include "worker/core/driver.h"
#include "worker/core/outbox.h"
#include "worker/sync/completion.h"
#include "worker/transfer/box.h"
#include "worker/transfer/bulk_copy.h"
#include "worker/transfer/inline_copy.h"
#include "worker/transfer/ring.h"

/* Up to this size the driver copies pageable bytes to a buffer of its own and returns, even if the stream is busy. */
enum { DIRECT_LIMIT = 64 << 10 };

/* An inline copy holds pinned memory until its stream gets to it, and this much counts as one more entry of the
 * stream's queue. So a stream that is held is full before it has taken all of that memory from the others. */
enum { BYTES_IN_AN_ENTRY = 64 << 10 };

static CUresult cancel_if_failed(uint64_t transfer, CUresult result)
{
    if (result)
        outbox_put(MESSAGE_CANCELLED, transfer, 0, NULL, 0);
    return result;
}

static CUresult end_upload(const yd_guess *guess, CUresult result)
{
    completion_wake();
    if (guess && result && result != JOB_PAUSED)
        outbox_put(MESSAGE_CANCELLED, guess->transfer, 0, NULL, 0);
    return result;
}

CUresult worker_ydUploadInline(struct job *job, const yd_box *box, const void *bytes, const yd_guess *guess,
                               CUstream stream)
{
    if (!box_is_valid(box, INLINE_UPLOAD_LIMIT) || !bytes)
        return end_upload(guess, CUDA_ERROR_INVALID_VALUE);
    if (!guess && box_is_line(box) && box->width <= DIRECT_LIMIT)
        return box_write(box, bytes, stream);
    job->queue_entries = (guess ? 4 : 2) + box_size(box) / BYTES_IN_AN_ENTRY;
    return end_upload(guess, inline_copy_upload(job, box, bytes, guess, stream));
}

CUresult worker_ydUpload(struct job *job, const yd_box *box, uint64_t transfer, int early, const yd_guess *guess,
                         CUstream stream)
{
    CUresult result = box_is_valid(box, SIZE_MAX) ? bulk_copy_upload(job, box, transfer, early, guess, stream)
                                                  : cancel_if_failed(transfer, CUDA_ERROR_INVALID_VALUE);
    return guess ? end_upload(guess, result) : result;
}

CUresult worker_ydUploadPiece(struct job *job, const yd_box *box, uint64_t transfer, CUstream stream)
{
    return box_is_valid(box, UPLOAD_PIECE_LIMIT) ? bulk_copy_upload_piece(job, box, transfer, stream)
                                                 : cancel_if_failed(transfer, CUDA_ERROR_INVALID_VALUE);
}

CUresult worker_ydStreamDownload(struct job *job, const yd_box *box, uint64_t transfer, CUstream stream)
{
    return box_is_valid(box, SIZE_MAX) ? bulk_copy_download(job, box, transfer, true, stream)
                                       : cancel_if_failed(transfer, CUDA_ERROR_INVALID_VALUE);
}

CUresult worker_ydRevokeGuesses(struct job *job, uint64_t epoch)
{
    ring_revoke(epoch);
    return CUDA_SUCCESS;
}

CUresult worker_ydDownload(struct job *job, const yd_box *box, uint64_t transfer, CUstream stream)
{
    if (!box_is_valid(box, SIZE_MAX))
        return cancel_if_failed(transfer, CUDA_ERROR_INVALID_VALUE);
    if (box_size(box) > INLINE_DOWNLOAD_LIMIT)
        return bulk_copy_download(job, box, transfer, false, stream);
    job->queue_entries = 2 + box_size(box) / BYTES_IN_AN_ENTRY;
    CUresult result = inline_copy_download(job, box, transfer, stream);
    completion_wake();
    return cancel_if_failed(transfer, result);
}
