/* A texture or surface instruction, as a kernel hands it to the driver, which owns those objects. */
#pragma once

enum texture_operation { TEXTURE_FETCH, TEXTURE_SAMPLE, TEXTURE_GATHER, SURFACE_LOAD, SURFACE_STORE };
enum surface_boundary { BOUNDARY_TRAP, BOUNDARY_CLAMP, BOUNDARY_ZERO };

struct texture_access {
    unsigned long long handle;
    unsigned char operation, dimensions;
    unsigned char cube;      /* the three coordinates are a direction */
    unsigned char component; /* to gather */
    unsigned char boundary;  /* of a surface */
    unsigned char bytes;     /* to load or store */
    unsigned layer;
    float level;
    union {
        int index[3]; /* for a fetch, and for a surface, where the first is in bytes */
        float position[3];
    };
    union {
        unsigned char as8[16];
        unsigned short as16[8];
        unsigned as32[4];
        unsigned long long as64[2];
        float real[4];
    } value;
};
